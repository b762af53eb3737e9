import { deferred, settlesWithin } from '../lib/async.js';
import type { Cancel } from '../lib/clock.js';
import { Connection, type ConnectionListener } from './connection.js';
import { retryDelayMs } from './retry.js';
import type { ClientSettings } from './settings.js';

/** Keeps one connection at a time. After a failure it backs off, and tries the next node. */
export class Reconnector {
  readonly #settings: ClientSettings;
  readonly #query: string;
  readonly #listener: ConnectionListener;
  #connection: Connection | undefined;
  #cancelDial: Cancel | undefined;
  #failures = 0;
  #isLeaving = false;
  readonly #left = deferred();

  constructor(settings: ClientSettings, query: string, listener: ConnectionListener) {
    this.#settings = settings;
    this.#query = query;
    this.#listener = listener;
  }

  /** The connection, while it is open. */
  get open(): Connection | undefined {
    return this.#connection?.isOpen && !this.#isLeaving ? this.#connection : undefined;
  }

  /** Makes one attempt, unless there is a connection or one on its way. */
  connect(): void {
    if (this.#connection || this.#cancelDial || this.#isLeaving) return;
    const { clock } = this.#settings;
    if (this.#failures === 0) this.#dial();
    else this.#cancelDial = clock.after(retryDelayMs(clock, this.#failures), () => this.#dial());
  }

  /** Says goodbye, so that the node releases open deliveries without using an attempt. It is final. */
  async leave(timeoutMs: number): Promise<void> {
    const { open } = this;
    this.#isLeaving = true;
    this.#cancelDial?.();
    if (open) {
      open.tell({ type: 'goodbye' });
      await settlesWithin(this.#settings.clock, timeoutMs, this.#left.promise);
    }
    this.#connection?.drop('the client is closing');
  }

  #dial(): void {
    const { nodes, onError } = this.#settings;
    const node = nodes.current;
    this.#cancelDial = undefined;
    const connection: Connection = new Connection(this.#settings, node, this.#query, {
      ...this.#listener,
      closed: (error) => {
        this.#connection = undefined;
        if (this.#isLeaving) return this.#left.resolve();
        this.#failures = connection.hasReceived ? 1 : this.#failures + 1;
        nodes.moveOnFrom(node);
        onError(error);
        this.#listener.closed(error);
      },
    });
    this.#connection = connection;
  }
}
