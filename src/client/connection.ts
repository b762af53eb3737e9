import type { Cancel } from '../lib/clock.js';
import { messageOf } from '../lib/errors.js';
import { type ErrorBody, type ErrorCode, fromErrorBody, MeshError } from '../model/errors.js';
import { TICKET_PREFIX } from '../model/names.js';
import type { Ordering } from '../model/subscription.js';
import { type ClientSettings, SILENT_BEATS_MAX, type WebSocketLike } from './settings.js';
import { headersWith, tokenOf } from './token.js';

const SUBPROTOCOL = 'actormesh.v1';
const CLOSE_TOO_BIG = 1009;
/** How `ws` reports the gate's answers to an upgrade. A page is never told. */
const REFUSALS = new Map<string | undefined, ErrorCode>([
  ['Unexpected server response: 401', 'UNAUTHORIZED'],
  ['Unexpected server response: 403', 'FORBIDDEN'],
]);
/** A page cannot send pings or see them, so it asks for an answer with a command that does nothing. */
const PROBE = { type: 'ack', deliveryIds: [] };

export interface DeliveriesHead {
  readonly type: 'deliveries';
  readonly subscriptionId: string;
  readonly ordering: Ordering;
  readonly ackTimeoutMs: number;
  /** Set if the subscription has a `rateLimit` or a `concurrencyLimit`. */
  readonly limited?: boolean;
  /** Set if it has `fairBy`. */
  readonly fair?: boolean;
  readonly topic: string;
  readonly partition: number;
  readonly deliveryIds: readonly string[];
  readonly offsets: readonly number[];
  readonly attempts: readonly number[];
  readonly traces?: readonly { traceparent?: string; tracestate?: string }[];
}

type ServerHead =
  | DeliveriesHead
  | { readonly type: 'done'; readonly id: number }
  | ({ readonly type: 'error'; readonly id: number } & ErrorBody);

export type OnAnswer<Done> = (answer: Done | MeshError) => void;

export interface ConnectionListener {
  opened(): void;
  delivered?(head: DeliveriesHead, events: readonly string[]): void;
  /** Each unanswered command fails with the same error, right after this. */
  closed(error: MeshError): void;
}

/** One WebSocket under `actormesh.v1`. It pairs commands with answers, and notices silence. */
export class Connection {
  /** Whether the node has ever sent a message. An upgrade alone does not show that it works. */
  hasReceived = false;
  readonly #settings: ClientSettings;
  readonly #node: string;
  readonly #listener: ConnectionListener;
  readonly #ending = new AbortController();
  readonly #unanswered = new Map<number, OnAnswer<never>>();
  /** Undefined until there is a token. */
  #socket: WebSocketLike | undefined;
  #state: 'opening' | 'open' | 'closed' = 'opening';
  #lastId = 0;
  #silentBeats = 0;
  #cancelBeat: Cancel | undefined;

  constructor(settings: ClientSettings, node: string, query: string, listener: ConnectionListener) {
    this.#settings = settings;
    this.#node = node;
    this.#listener = listener;
    tokenOf(settings, this.#ending.signal)
      .then((token) => this.#state === 'opening' && this.#dial(query, token))
      .catch((error: unknown) =>
        error instanceof MeshError ? this.#end(error) : this.drop(messageOf(error)),
      );
  }

  get isOpen(): boolean {
    return this.#state === 'open';
  }

  /** `onAnswer` is called exactly once. The connection must be open. */
  ask<Done>(command: object, onAnswer: OnAnswer<Done>, events: readonly string[] = []): void {
    const id = (this.#lastId += 1);
    this.#unanswered.set(id, onAnswer);
    this.#send([JSON.stringify({ id, ...command }), ...events]);
  }

  tell(command: object): void {
    this.#send([JSON.stringify(command)]);
  }

  /** Resolves once the node has read all that was sent before, or the connection is gone. */
  flush(): Promise<void> {
    return new Promise((resolve) => this.ask(PROBE, () => resolve()));
  }

  drop(why: string): void {
    this.#end(new MeshError('UNAVAILABLE', `no connection to ${this.#node}: ${why}`));
  }

  #dial(query: string, token: string | undefined): void {
    const { WebSocket, clock, heartbeatMs } = this.#settings;
    const node = this.#node;
    const url = new URL(`${node.replace('http', 'ws')}/events/stream${query}`);
    // A page cannot set a socket's headers.
    if (token?.startsWith(TICKET_PREFIX)) url.searchParams.set('ticket', token);
    const socket = (this.#socket = new WebSocket(url.href, SUBPROTOCOL, {
      headers: headersWith(token),
    }));
    this.#cancelBeat = clock.after(heartbeatMs, this.#beat);

    socket.addEventListener('open', () => {
      if (this.#state === 'closed') return;
      this.#state = 'open';
      this.#silentBeats = 0;
      this.#listener.opened();
    });
    if (socket.onLines) socket.onLines((lines) => this.#receive(lines));
    else socket.addEventListener('message', ({ data }) => this.#receive(String(data).split('\n')));
    socket.addEventListener('error', ({ message }: { message?: string }) => {
      const code = REFUSALS.get(message);
      if (code)
        this.#end(
          new MeshError(
            code,
            `${node} refused the connection: ${code.toLowerCase()}; check the token`,
          ),
        );
      else this.drop(message || 'it failed');
    });
    socket.addEventListener('close', ({ code }) => {
      if (code !== CLOSE_TOO_BIG) this.drop(`it closed with code ${code}`);
      else this.#end(new MeshError('BODY_TOO_LARGE', `${node} refused a message as too large`));
    });
  }

  #send(lines: readonly string[]): void {
    if (this.#socket?.sendLines) this.#socket.sendLines(lines);
    else this.#socket?.send(lines.join('\n'));
  }

  #end(error: MeshError): void {
    if (this.#state === 'closed') return;
    this.#state = 'closed';
    this.#ending.abort();
    this.#cancelBeat?.();
    // A closing handshake with a dead peer would keep the process alive.
    if (this.#socket?.terminate) this.#socket.terminate();
    else this.#socket?.close();
    this.#listener.closed(error);
    for (const onAnswer of this.#unanswered.values()) onAnswer(error);
    this.#unanswered.clear();
  }

  #receive(lines: string[]): void {
    if (this.#state === 'closed') return;
    let head: ServerHead;
    try {
      head = JSON.parse(lines.shift() ?? '') as ServerHead;
    } catch {
      return this.drop(`it does not speak ${SUBPROTOCOL}`);
    }
    this.hasReceived = true;
    this.#silentBeats = 0;
    if (head.type === 'deliveries') return this.#listener.delivered?.(head, lines);
    const onAnswer = this.#unanswered.get(head.id);
    this.#unanswered.delete(head.id);
    onAnswer?.(head.type === 'error' ? fromErrorBody(head) : (head as never));
  }

  /** Counts beats rather than time, so that a pause of this process is not blamed on the node. */
  readonly #beat = (): void => {
    const { clock, heartbeatMs } = this.#settings;
    if (this.#silentBeats >= SILENT_BEATS_MAX) return this.drop('it has gone silent');
    if (this.#silentBeats === 1 && this.isOpen) this.tell({ ...PROBE, id: 0 });
    this.#silentBeats += 1;
    this.#cancelBeat = clock.after(heartbeatMs, this.#beat);
  };
}
