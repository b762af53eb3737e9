import { type Deferred, deferred } from '../../lib/async.js';
import { backoffMs, type Clock, sleep } from '../../lib/clock.js';
import { entryOf, sum } from '../../lib/collections.js';
import { causeOf, type Logger } from '../../lib/logger.js';
import { hasCode } from '../../model/errors.js';
import { UNREADABLE } from '../../storage/ports/format.js';
import type { Mailbox, MailboxEntry } from '../../storage/ports/index.js';
import type { Send } from '../runtime/address.js';
import { moved } from '../runtime/cell.js';
import { type AddressedMessage, messageFormat, NO_SENDER } from '../runtime/mail.js';

/** How much of a target's mailbox is read at a time. */
const READ_BYTES = 1024 * 1024;
/** Sources whose messages travel in one batch. Each may bring a megabyte. */
const BATCH_SOURCES_MAX = 64;
/** Each message lists those that it overtakes. With more than this in all, they go one by one. */
const BATCH_OVERTAKES_MAX = 100_000;
const RETRY_MS = 20;
const RETRY_MS_MAX = 1000;
/** Crashes that a message may cause on its own before it is set aside. */
const CRASHES_MAX = 4;
const CRASH_CODES = ['INTERNAL', 'WORKER_LOST', ...UNREADABLE] as const;
/** The target will never take this message as it is, so it is set aside at once. */
const REFUSAL_CODES = ['INVALID_EVENT', 'EVENT_TOO_LARGE'] as const;
/** Neither is an actor's address: a queue in the mailbox, and the mailbox as a source. */
export const SET_ASIDE = 'set-aside';
const MAILBOX = 'mailbox';

interface RelayOptions {
  readonly mailbox: Mailbox;
  readonly send: Send;
  readonly clock: Clock;
  readonly logger: Logger;
  /** The sender of the node's own messages. */
  readonly processId: string;
}

interface Forwarding {
  readonly messages: readonly AddressedMessage[];
  readonly failed: Deferred<AddressedMessage[]>;
}

/**
 * Carries durable messages to their targets. A source, which is this node's mailbox or an actor's
 * outbox, keeps a message until its target has committed it. So a crash on either side leads to a
 * repeat, which the target knows by the sender's sequence. A message that keeps failing is set
 * aside: it stays with its source, and later ones overtake it.
 */
export class MailboxRelay {
  readonly #options: RelayOptions;
  /** By target and source, what waits for the batch that is under way. */
  readonly #queues = new Map<string, Map<string, Forwarding>>();
  /** By target, the task that empties its mailbox, and whether more was posted since its last read. */
  readonly #readers = new Map<string, { hasMore: boolean; done?: Promise<void> }>();
  /** By sender and target, the sequences of the messages that are set aside. */
  readonly #setAside = new Map<string, Set<number>>();
  readonly #stopping = new AbortController();
  #hasReadSetAside = false;
  #retrying: Promise<void> | undefined;
  #sequence = 0;

  constructor(options: RelayOptions) {
    this.#options = options;
  }

  /** Takes up what earlier processes left in the mailbox. */
  async start(): Promise<void> {
    const { mailbox, logger } = this.#options;
    const setAside = await this.#readSetAside();
    for (const target of await mailbox.targets()) if (target !== SET_ASIDE) this.#wake(target);
    this.#retrying = this.#retrySetAside(setAside).catch((error: unknown) =>
      logger.error(
        { cause: causeOf(error) },
        'messages that were set aside wait for the next start',
      ),
    );
  }

  /** Stops reading the mailbox. Actors may still forward, but a failure is no longer retried. */
  async stop(): Promise<void> {
    this.#stopping.abort();
    await Promise.all(Array.from(this.#readers.values(), async ({ done }) => done));
    await this.#retrying;
  }

  /** Sends a message in this node's own name. Resolves once it is on this node's disk. */
  mail(target: string, body: unknown): Promise<void> {
    return this.post([
      { sender: this.#options.processId, sequence: ++this.#sequence, target, body },
    ]);
  }

  /** Resolves once the messages are in the mailbox, from where they are forwarded. */
  async post(messages: readonly AddressedMessage[]): Promise<void> {
    await this.#options.mailbox.post(
      messages.map((message) => ({ target: message.target, bytes: messageFormat.encode(message) })),
    );
    for (const { target } of messages) this.#wake(target);
  }

  /**
   * Sends one source's messages to their target, in order. Resolves to those that are set aside,
   * once the target has committed the others.
   */
  forward(
    source: string,
    target: string,
    messages: readonly AddressedMessage[],
  ): Promise<AddressedMessage[]> {
    const isIdle = !this.#queues.has(target);
    const queue = entryOf(this.#queues, target, () => new Map());
    const failed = deferred<AddressedMessage[]>();
    // An actor that restarts brings the same messages again, and they must not pile up.
    queue.get(source)?.failed.reject(moved());
    queue.set(source, { messages, failed });
    if (isIdle) void this.#sendQueued(target, queue);
    return failed.promise;
  }

  /** One batch at a time goes to a target, so all that is queued meanwhile shares the next. */
  async #sendQueued(target: string, queue: Map<string, Forwarding>): Promise<void> {
    while (queue.size > 0) {
      const batch: Forwarding[] = [];
      for (const [source, forwarding] of queue) {
        queue.delete(source);
        if (batch.push(forwarding) === BATCH_SOURCES_MAX) break;
      }
      const messages = batch.flatMap((own) => own.messages);
      try {
        const failed = await this.#sendBatch(target, messages);
        for (const own of batch) own.failed.resolve(own.messages.filter((one) => failed.has(one)));
      } catch (error) {
        for (const own of batch) own.failed.reject(error);
      }
    }
    this.#queues.delete(target);
  }

  /** If the batch fails, its messages go one by one. Resolves to those that are set aside. */
  async #sendBatch(target: string, messages: AddressedMessage[]): Promise<Set<AddressedMessage>> {
    // One that has killed its sender's worker comes again, and must not be tried again.
    const failed = new Set(messages.filter((one) => this.#overtakenBy(one)?.has(one.sequence)));
    const others = messages.filter((one) => !failed.has(one));
    const isSmall = sum(others, (one) => this.#overtakenBy(one)?.size ?? 0) <= BATCH_OVERTAKES_MAX;
    if (others.length > 0 && isSmall && !(await this.#send(target, others, 1))) return failed;
    for (const message of others) {
      const error = await this.#send(target, [message], CRASHES_MAX);
      if (!error) continue;
      failed.add(message);
      this.#noteSetAside(message);
      this.#logSetAside(target, error);
    }
    return failed;
  }

  /**
   * Waits out an outage, and rejects if the node stops first. Resolves to the error if the target
   * refuses the messages, or has crashed on them so many times.
   */
  async #send(
    target: string,
    messages: readonly AddressedMessage[],
    crashesMax: number,
  ): Promise<Error | undefined> {
    const overtaking = messages.map((message) => {
      const overtaken = this.#overtakenBy(message);
      return overtaken ? { ...message, overtakes: [...overtaken] } : message;
    });
    for (let failures = 1, crashes = 0; ; failures++) {
      try {
        await this.#options.send(target, 'mail', overtaking);
        return undefined;
      } catch (error) {
        if (hasCode(error, ...REFUSAL_CODES)) return error;
        if (hasCode(error, ...CRASH_CODES) && ++crashes === crashesMax) return error;
        await this.#backOff(target, failures, error);
        if (this.#isStopping()) throw error;
      }
    }
  }

  async #backOff(target: string, failures: number, error: unknown): Promise<void> {
    const { clock, logger } = this.#options;
    const { signal } = this.#stopping;
    const level = hasCode(error, ...UNREADABLE) ? 'error' : 'warn';
    if (failures === 1 && !signal.aborted)
      logger[level]({ target, cause: causeOf(error) }, 'mail is delayed');
    await sleep(clock, backoffMs(failures, RETRY_MS, RETRY_MS_MAX), signal);
  }

  #wake(target: string): void {
    const reader = entryOf(this.#readers, target, () => ({ hasMore: true }));
    reader.hasMore = true;
    if (!this.#isStopping()) reader.done ??= this.#emptyMailbox(target, reader);
  }

  async #emptyMailbox(target: string, reader: { hasMore: boolean }): Promise<void> {
    for (let failures = 0; reader.hasMore && !this.#isStopping();) {
      reader.hasMore = false;
      try {
        if (!(await this.#forwardOldest(target))) continue;
        failures = 0;
      } catch (error) {
        await this.#backOff(target, ++failures, error);
      }
      reader.hasMore = true;
    }
    this.#readers.delete(target);
  }

  /** Resolves to false if the target's mailbox is empty. */
  async #forwardOldest(target: string): Promise<boolean> {
    const { mailbox } = this.#options;
    // Actors may post before `start` is called.
    if (!this.#hasReadSetAside) await this.#readSetAside();
    const entries = await mailbox.peek(target, READ_BYTES);
    const last = entries.at(-1);
    if (!last) return false;
    const kept: Uint8Array[] = [];
    const messages = decodeAll(entries, (bytes, error) => {
      kept.push(bytes);
      this.#logSetAside(target, error);
    });
    for (const message of await this.forward(MAILBOX, target, messages))
      kept.push(messageFormat.encode({ ...message, keepsStamp: true }));
    if (kept.length > 0) await mailbox.post(kept.map((bytes) => ({ target: SET_ASIDE, bytes })));
    await mailbox.remove(target, last.position);
    return true;
  }

  async #readSetAside(): Promise<MailboxEntry[]> {
    const entries = await this.#options.mailbox.peek(SET_ASIDE, Infinity);
    for (const message of decodeAll(entries)) this.#noteSetAside(message);
    this.#hasReadSetAside = true;
    return entries;
  }

  /** An upgrade may have mended the fault. Each is tried once, and stays set aside if it fails. */
  async #retrySetAside(entries: readonly MailboxEntry[]): Promise<void> {
    const { mailbox, logger } = this.#options;
    for (const { position, bytes } of entries) {
      if (this.#isStopping()) return;
      try {
        const message = messageFormat.decode(bytes);
        if (message.keepsStamp) {
          const error = await this.#send(message.target, [message], 1);
          if (error) throw error;
        } else {
          // Release 0.1.0 did not tell the target what it set aside, so the old sequence looks like a repeat.
          await this.mail(message.target, message.body);
        }
      } catch (error) {
        if (this.#isStopping()) return;
        logger.error({ cause: causeOf(error) }, 'a message that was set aside stays there');
        await mailbox.post([{ target: SET_ASIDE, bytes }]);
      }
      await mailbox.remove(SET_ASIDE, position);
    }
  }

  #isStopping(): boolean {
    return this.#stopping.signal.aborted;
  }

  #overtakenBy(message: AddressedMessage): ReadonlySet<number> | undefined {
    return this.#setAside.size > 0 ? this.#setAside.get(routeOf(message)) : undefined;
  }

  #noteSetAside(message: AddressedMessage): void {
    if (message.sender === NO_SENDER) return;
    entryOf(this.#setAside, routeOf(message), () => new Set()).add(message.sequence);
  }

  #logSetAside(target: string, error: unknown): void {
    this.#options.logger.error(
      { target, cause: causeOf(error) },
      'a message keeps failing; it waits for the next start',
    );
  }
}

const routeOf = ({ target, sender }: AddressedMessage) => `${sender} ${target}`;

function decodeAll(
  entries: readonly MailboxEntry[],
  onUnreadable?: (bytes: Uint8Array, error: unknown) => void,
): AddressedMessage[] {
  return entries.flatMap(({ bytes }) => {
    try {
      return messageFormat.decode(bytes);
    } catch (error) {
      onUnreadable?.(bytes, error);
      return [];
    }
  });
}
