import { backoffMs, type Clock, sleep } from '../../lib/clock.js';
import { entryOf } from '../../lib/collections.js';
import { causeOf, type Logger } from '../../lib/logger.js';
import { hasCode, isTransient } from '../../model/errors.js';
import { UNREADABLE } from '../../storage/ports/format.js';
import type { Mailbox, MailboxEntry } from '../../storage/ports/index.js';
import type { Send } from '../runtime/address.js';
import { type AddressedMessage, messageFormat } from '../runtime/mail.js';

/** The letters that are forwarded to one target at a time. */
const BATCH_BYTES = 1024 * 1024;
const RETRY_MS = 20;
const RETRY_MS_MAX = 1000;
/** Crashes in a row that a letter may cause on its own before it is set aside. */
const CRASHES_MAX = 4;
const CRASH_CODES = ['INTERNAL', 'WORKER_LOST', ...UNREADABLE] as const;
/** No actor's address, so nothing is forwarded from here. */
const SET_ASIDE = 'set-aside';

export interface RelayOptions {
  readonly mailbox: Mailbox;
  readonly send: Send;
  readonly clock: Clock;
  readonly logger: Logger;
  /** Names this run of the node as a sender. */
  readonly processId: string;
}

/**
 * Carries letters from this node's mailbox to whoever owns their targets now. An entry is removed
 * only after its target has committed it, so a crash on either side leads to a repeat, which the
 * target knows by its stamp.
 */
export class MailboxRelay {
  readonly #options: RelayOptions;
  /** The targets being served, and whether more was posted since their mailbox was last read. */
  readonly #rounds = new Map<string, { hasMore: boolean; done?: Promise<void> }>();
  readonly #stopping = new AbortController();
  /** By target and sender, the sequences of the letters that are set aside. */
  readonly #overtaken = new Map<string, Set<number>>();
  #knowsSetAside = false;
  #retrying: Promise<void> | undefined;
  #sequence = 0;

  constructor(options: RelayOptions) {
    this.#options = options;
  }

  /** Takes up what earlier runs left behind. */
  async start(): Promise<void> {
    const { mailbox, logger } = this.#options;
    const setAside = await this.#readSetAside();
    for (const target of await mailbox.targets()) if (target !== SET_ASIDE) this.#serve(target);
    this.#retrying = this.#retrySetAside(setAside).catch((error: unknown) =>
      logger.error(
        { cause: causeOf(error) },
        'letters that were set aside wait for the next start',
      ),
    );
  }

  /** Sends a message in this node's own name. Resolves once it is on this node's disk. */
  mail(target: string, body: unknown): Promise<void> {
    return this.post([
      { sender: this.#options.processId, sequence: ++this.#sequence, target, body },
    ]);
  }

  async post(letters: readonly AddressedMessage[]): Promise<void> {
    await this.#options.mailbox.post(
      letters.map((letter) => ({ target: letter.target, bytes: messageFormat.encode(letter) })),
    );
    for (const { target } of letters) this.#serve(target);
  }

  async stop(): Promise<void> {
    this.#stopping.abort();
    await Promise.all(Array.from(this.#rounds.values(), async ({ done }) => done));
    await this.#retrying;
  }

  #serve(target: string): void {
    const running = this.#rounds.get(target);
    if (running) {
      running.hasMore = true;
    } else {
      const round: { hasMore: boolean; done?: Promise<void> } = { hasMore: true };
      this.#rounds.set(target, round);
      round.done = this.#forwardAll(target, round);
    }
  }

  async #forwardAll(target: string, round: { hasMore: boolean }): Promise<void> {
    const { mailbox, clock, logger } = this.#options;
    const { signal } = this.#stopping;
    let failures = 0;
    let crashes = 0;
    /** The last position of a batch that crashed its target. Up to it, letters go one by one. */
    let suspectThrough = -Infinity;
    let removedThrough = -Infinity;
    while (round.hasMore && !signal.aborted) {
      round.hasMore = false;
      let last: MailboxEntry | undefined;
      try {
        // Actors may post before `start` is called.
        if (!this.#knowsSetAside) await this.#readSetAside();
        const entries = await mailbox.peek(
          target,
          removedThrough < suspectThrough ? 1 : BATCH_BYTES,
        );
        last = entries.at(-1);
        if (!last) continue;
        if (crashes < CRASHES_MAX) await this.#forward(target, entries);
        else await this.#setAside(target, last);
        await mailbox.remove(target, last.position);
        removedThrough = last.position;
        failures = crashes = 0;
      } catch (error) {
        if (last && hasCode(error, ...CRASH_CODES)) {
          if (removedThrough < suspectThrough) crashes += 1;
          else suspectThrough = last.position;
        }
        const level = hasCode(error, ...UNREADABLE) ? 'error' : 'warn';
        if (++failures === 1) logger[level]({ target, cause: causeOf(error) }, 'mail is delayed');
        await sleep(clock, backoffMs(failures, RETRY_MS, RETRY_MS_MAX), signal);
      }
      round.hasMore = true;
    }
    this.#rounds.delete(target);
  }

  async #forward(target: string, entries: readonly MailboxEntry[]): Promise<void> {
    const letters = entries.map(({ bytes }) => this.#withOvertaken(messageFormat.decode(bytes)));
    await this.#options.send(target, 'mail', letters);
  }

  async #readSetAside(): Promise<MailboxEntry[]> {
    const entries = await this.#options.mailbox.peek(SET_ASIDE, Infinity);
    for (const { bytes } of entries) this.#noteOvertaken(readable(bytes));
    this.#knowsSetAside = true;
    return entries;
  }

  #withOvertaken(letter: AddressedMessage): AddressedMessage {
    const overtaken = this.#overtaken.get(routeOf(letter));
    return overtaken ? { ...letter, overtakes: [...overtaken] } : letter;
  }

  #noteOvertaken(letter: AddressedMessage | undefined): void {
    if (letter) entryOf(this.#overtaken, routeOf(letter), () => new Set()).add(letter.sequence);
  }

  async #setAside(target: string, { bytes }: MailboxEntry): Promise<void> {
    const letter = readable(bytes);
    const kept = letter ? messageFormat.encode({ ...letter, keepsStamp: true }) : bytes;
    await this.#options.mailbox.post([{ target: SET_ASIDE, bytes: kept }]);
    this.#noteOvertaken(letter);
    this.#options.logger.error({ target }, 'a letter keeps failing; it waits for the next start');
  }

  /** An upgrade may have mended the fault. Each is tried once, and stays set aside if it fails. */
  async #retrySetAside(entries: readonly MailboxEntry[]): Promise<void> {
    const { mailbox, logger } = this.#options;
    for (const { position, bytes } of entries) {
      try {
        const letter = messageFormat.decode(bytes);
        // Release 0.1.0 did not tell the target what it set aside, so the old stamp looks like a repeat.
        if (!letter.keepsStamp) await this.mail(letter.target, letter.body);
        else if (!(await this.#resend(letter))) return;
      } catch (error) {
        logger.error({ cause: causeOf(error) }, 'a letter that was set aside stays there');
        await mailbox.post([{ target: SET_ASIDE, bytes }]);
      }
      await mailbox.remove(SET_ASIDE, position);
    }
  }

  /** Waits out an outage, but not a crash. Resolves to false if the node stops first. */
  async #resend(letter: AddressedMessage): Promise<boolean> {
    const { send, clock } = this.#options;
    const { signal } = this.#stopping;
    for (let failures = 1; !signal.aborted; failures++) {
      try {
        await send(letter.target, 'mail', [this.#withOvertaken(letter)]);
        return true;
      } catch (error) {
        if (!isTransient(error) || hasCode(error, ...CRASH_CODES)) throw error;
        await sleep(clock, backoffMs(failures, RETRY_MS, RETRY_MS_MAX), signal);
      }
    }
    return false;
  }
}

const routeOf = ({ target, sender }: AddressedMessage) => `${sender} ${target}`;

function readable(bytes: Uint8Array): AddressedMessage | undefined {
  try {
    return messageFormat.decode(bytes);
  } catch {
    return undefined;
  }
}
