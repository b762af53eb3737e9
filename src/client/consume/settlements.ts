import { soon } from '#platform';
import { deferred, type Deferred } from '../../lib/async.js';
import { Alarm } from '../../lib/clock.js';
import { MeshError } from '../../model/errors.js';
import type { Connection } from '../connection.js';
import type { Reconnector } from '../reconnector.js';
import { retryDelayMs } from '../retry.js';
import type { ClientSettings } from '../settings.js';
import type { FollowUps } from './delivery.js';
import type { Nack } from './handler.js';

/** With this many commands unanswered, acks wait for the next one. */
const COMMANDS_IN_FLIGHT_MAX = 4;

export type SettleCommand = { readonly deliveryIds: readonly string[] } & (
  | { readonly type: 'ack'; readonly publish?: readonly string[] }
  | ({ readonly type: 'nack' } & Nack)
  | { readonly type: 'extend'; readonly ackTimeoutMs: number }
);

type OnSettled = (stale: readonly string[]) => void;

interface PendingSettlement {
  readonly settlement: SettleCommand;
  readonly onSettled?: OnSettled;
  /** For an ack with follow-ups, whose sender deals with a refusal. */
  readonly followUps?: { readonly texts: readonly string[]; onRefused(error: MeshError): void };
}

/** Whether the same command would be refused again. */
export const isFinal = ({ status }: MeshError) => status < 500 && status !== 429;

/** Sends acks, nacks and extensions until they are answered, over whichever connection is open. */
export class Settlements {
  readonly #settings: ClientSettings;
  readonly #reconnector: Reconnector;
  readonly #retry: Alarm;
  readonly #hasSentFollowUps = new WeakSet<Connection>();
  #acks: string[] = [];
  #waiting: PendingSettlement[] = [];
  #inFlight = 0;
  #failures = 0;
  #isBackingOff = false;
  #isSendDue = false;
  #isIdle: Deferred<void> | undefined;

  constructor(settings: ClientSettings, reconnector: Reconnector) {
    this.#settings = settings;
    this.#reconnector = reconnector;
    this.#retry = new Alarm(settings.clock, () => {
      this.#isBackingOff = false;
      this.sendSoon();
    });
  }

  get isBusy(): boolean {
    return this.#inFlight + this.#waiting.length + this.#acks.length > 0;
  }

  ack(deliveryId: string): void {
    this.#acks.push(deliveryId);
    this.sendSoon();
  }

  send(settlement: SettleCommand, onSettled?: OnSettled): void {
    this.#waiting.push({ settlement, onSettled });
    this.sendSoon();
  }

  /** Resolves to the mesh's refusal, if there is one. A lost connection is none. */
  ackAndPublish(deliveryId: string, { topics, texts }: FollowUps): Promise<MeshError | undefined> {
    return new Promise((resolve) => {
      this.#waiting.push({
        settlement: { type: 'ack', deliveryIds: [deliveryId], publish: topics },
        onSettled: () => resolve(undefined),
        followUps: { texts, onRefused: resolve },
      });
      this.sendSoon();
    });
  }

  /** Gives events back without using an attempt. */
  release(deliveryIds: readonly string[]): void {
    if (deliveryIds.length > 0) this.send({ type: 'nack', deliveryIds, release: true });
  }

  /** Resolves once everything has been answered. */
  async idle(): Promise<void> {
    if (this.isBusy) await (this.#isIdle ??= deferred()).promise;
  }

  close(): void {
    this.#retry.clear();
  }

  sendSoon(): void {
    if (this.#isSendDue || this.#waiting.length + this.#acks.length === 0) return;
    this.#isSendDue = true;
    soon(this.#sendNow);
  }

  readonly #sendNow = () => {
    this.#isSendDue = false;
    const connection = this.#reconnector.open;
    if (!connection || this.#isBackingOff) return;
    const waiting = this.#waiting;
    this.#waiting = [];
    if (this.#acks.length > 0 && (waiting.length > 0 || this.#inFlight < COMMANDS_IN_FLIGHT_MAX)) {
      this.#ask(connection, { settlement: { type: 'ack', deliveryIds: this.#acks } });
      this.#acks = [];
    }
    for (const pending of waiting) this.#ask(connection, pending);
  };

  #ask(connection: Connection, pending: PendingSettlement): void {
    this.#inFlight += 1;
    if (pending.followUps) this.#hasSentFollowUps.add(connection);
    const onAnswer = (answer: { stale: string[] } | MeshError) => {
      this.#inFlight -= 1;
      if (answer instanceof MeshError) {
        this.#fail(connection, pending, answer);
      } else {
        this.#failures = 0;
        pending.onSettled?.(answer.stale);
      }
      if (this.isBusy) {
        this.sendSoon();
        return;
      }
      this.#isIdle?.resolve();
      this.#isIdle = undefined;
    };
    connection.ask(pending.settlement, onAnswer, pending.followUps?.texts);
  }

  #fail(connection: Connection, pending: PendingSettlement, error: MeshError): void {
    const { clock, onError } = this.#settings;
    if (pending.followUps && (connection.isOpen || isFinal(error)))
      return pending.followUps.onRefused(error);
    // A message that is too large fails all that were unanswered, and follow-ups are the likely cause.
    const isBystander = !connection.isOpen && this.#hasSentFollowUps.has(connection);
    if (isFinal(error) && !isBystander) {
      // It will never go through. Disconnecting makes the server take back every open delivery.
      connection.drop(`it refused to ${pending.settlement.type}: ${error.message}`);
      return pending.onSettled?.(pending.settlement.deliveryIds);
    }
    this.#waiting.push(pending);
    if (!connection.isOpen || this.#isBackingOff) return;
    onError(error);
    this.#isBackingOff = true;
    this.#retry.ringBy(clock.now() + retryDelayMs(clock, (this.#failures += 1)));
  }
}
