import { soon } from '#platform';
import { deferred, type Deferred } from '../../lib/async.js';
import { Alarm } from '../../lib/clock.js';
import { MeshError } from '../../model/errors.js';
import type { Connection } from '../connection.js';
import type { Link } from '../reconnector.js';
import { retryDelayMs, type Settings } from '../settings.js';
import type { Nack } from './handler.js';

/** While so many commands are unanswered, acks gather for the next one. */
const COMMANDS_IN_FLIGHT_MAX = 4;

export type Settlement = { readonly deliveryIds: readonly string[] } & (
  | { readonly type: 'ack' }
  | ({ readonly type: 'nack' } & Nack)
  | { readonly type: 'extend'; readonly ackTimeoutMs: number }
);

type OnSettled = (stale: readonly string[]) => void;

interface Errand {
  readonly settlement: Settlement;
  readonly onSettled?: OnSettled;
}

/** Sends acks, nacks and extensions until they are answered, over whichever connection is open. */
export class Settlements {
  readonly #settings: Settings;
  readonly #link: Link;
  readonly #retry: Alarm;
  #acks: string[] = [];
  #waiting: Errand[] = [];
  #inFlight = 0;
  #failures = 0;
  #isResting = false;
  #isSendDue = false;
  #isIdle: Deferred<void> | undefined;

  constructor(settings: Settings, link: Link) {
    this.#settings = settings;
    this.#link = link;
    this.#retry = new Alarm(settings.clock, () => {
      this.#isResting = false;
      this.sendSoon();
    });
  }

  ack(deliveryId: string): void {
    this.#acks.push(deliveryId);
    this.sendSoon();
  }

  send(settlement: Settlement, onSettled?: OnSettled): void {
    this.#waiting.push({ settlement, onSettled });
    this.sendSoon();
  }

  /** Gives events back without using an attempt. */
  release(deliveryIds: readonly string[]): void {
    if (deliveryIds.length > 0) this.send({ type: 'nack', deliveryIds, release: true });
  }

  /** Resolves once everything has been answered. */
  async idle(): Promise<void> {
    if (this.#hasWork) await (this.#isIdle ??= deferred()).promise;
  }

  close(): void {
    this.#retry.clear();
  }

  sendSoon(): void {
    if (this.#isSendDue) return;
    this.#isSendDue = true;
    soon(this.#sendNow);
  }

  get #hasWork(): boolean {
    return this.#inFlight + this.#waiting.length + this.#acks.length > 0;
  }

  readonly #sendNow = () => {
    this.#isSendDue = false;
    const connection = this.#link.open;
    if (!connection || this.#isResting) return;
    const errands = this.#waiting;
    this.#waiting = [];
    if (this.#acks.length > 0 && (errands.length > 0 || this.#inFlight < COMMANDS_IN_FLIGHT_MAX)) {
      this.#ask(connection, { settlement: { type: 'ack', deliveryIds: this.#acks } });
      this.#acks = [];
    }
    for (const errand of errands) this.#ask(connection, errand);
  };

  #ask(connection: Connection, errand: Errand): void {
    this.#inFlight += 1;
    connection.ask<{ stale: string[] }>(errand.settlement, (answer) => {
      this.#inFlight -= 1;
      if (answer instanceof MeshError) {
        this.#fail(connection, errand, answer);
      } else {
        this.#failures = 0;
        errand.onSettled?.(answer.stale);
      }
      if (this.#hasWork) return this.sendSoon();
      this.#isIdle?.resolve();
      this.#isIdle = undefined;
    });
  }

  #fail(connection: Connection, errand: Errand, error: MeshError): void {
    const { clock, onError } = this.#settings;
    if (error.status < 500 && error.status !== 429) {
      // It will never go through. Hanging up makes the server take back all that is in doubt.
      connection.drop(`it refused to ${errand.settlement.type}: ${error.message}`);
      return errand.onSettled?.(errand.settlement.deliveryIds);
    }
    this.#waiting.push(errand);
    if (!connection.isOpen || this.#isResting) return;
    onError(error);
    this.#isResting = true;
    this.#retry.ringBy(clock.now() + retryDelayMs(clock, (this.#failures += 1)));
  }
}
