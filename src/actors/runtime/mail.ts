import { sum } from '../../lib/collections.js';
import { defineFormat } from '../../storage/ports/format.js';
import { type ActorState, LAST_SENT, OUTBOX_KEYS } from './actor-state.js';

/** A sender numbers its messages, and they reach each target in that order. */
export interface SenderSequence {
  readonly sender: string;
  readonly sequence: number;
  /** The sender's messages to this target that were set aside, and so come out of order. */
  readonly overtakes?: readonly number[];
}

/** It arrives at least once. The sender's sequence lets it take effect only once. */
export interface DurableMessage<Body = unknown> extends SenderSequence {
  readonly body: Body;
}

export interface AddressedMessage extends DurableMessage {
  readonly target: string;
}

/** The protocol of an actor that takes mail. Its answer means that the effects are committed. */
export interface Mailed<Body> {
  mail(messages: readonly DurableMessage<Body>[]): void;
}

/**
 * Hands an actor's messages to the mailbox relay. Resolves to the sequences of those that are set
 * aside, which the actor must keep. The others can no longer be lost.
 */
export type PostMessages = (actor: string, messages: AddressedMessage[]) => Promise<number[]>;

/** `keepsStamp` marks a set-aside message that later messages list in `overtakes`. */
export const messageFormat = defineFormat<AddressedMessage & { keepsStamp?: true }>('a message', 1);
const sentFormat = defineFormat<SenderSequence>("an actor's last sent sequence", 1);
/** `missing` are the messages before the last that were overtaken, and may still come. */
const receivedFormat = defineFormat<(SenderSequence & { missing?: number[] })[]>(
  "an actor's received sequences",
  1,
);

/** The entry in an actor's state that holds each sender's last sequence. */
const LAST_RECEIVED = '~received';

/** Senders that an actor remembers. A repeat follows soon on a crash, so the stalest can go. */
const SENDERS_MAX = 1024;
/** An actor's state is in memory. With this much set aside, it is told to hold its mail back. */
const SET_ASIDE_BYTES_MAX = 16 * 1024 * 1024;

/** The sender of a message that is harmless to repeat. */
export const NO_SENDER = '';

/**
 * Notes the senders' sequences in the receiver's state, and returns the messages that are no repeats.
 * It takes them all at once, since the entry is large if there are many senders.
 */
export function acceptMessages<T extends SenderSequence>(
  state: ActorState,
  messages: readonly T[],
): T[] {
  const stored = state.get(LAST_RECEIVED, receivedFormat) ?? [];
  const received = new Map(stored.map((own) => [own.sender, own]));
  const accepted = messages.filter(({ sender, sequence, overtakes = [] }) => {
    if (sender === NO_SENDER) return true;
    const { sequence: last = 0, missing: before = [] } = received.get(sender) ?? {};
    if (sequence <= last && !before.includes(sequence)) return false;
    const missing = [
      ...before.filter((own) => own !== sequence),
      ...overtakes.filter((own) => own > last && own < sequence),
    ];
    // The sender moves to the end, so that the stalest come first.
    received.delete(sender);
    received.set(sender, {
      sender,
      sequence: Math.max(last, sequence),
      ...(missing.length > 0 && { missing }),
    });
    return true;
  });
  if (accepted.some(({ sender }) => sender !== NO_SENDER))
    state.set(LAST_RECEIVED, receivedFormat, [...received.values()].slice(-SENDERS_MAX));
  return accepted;
}

/**
 * The messages that an actor has decided to send. They are part of its state, so a message exists
 * exactly if the turn that caused it committed. Each activation posts all that it finds here.
 */
export class Outbox {
  readonly #state: ActorState;
  /** The keys of the messages that this activation does not post again. */
  readonly #setAside = new Set<string>();
  #setAsideBytes = 0;
  #bytes: number;

  constructor(state: ActorState) {
    this.#state = state;
    this.#bytes = sum(state.keys(OUTBOX_KEYS), (key) => state.bytesOf(key));
  }

  get isEmpty(): boolean {
    return this.#bytes === 0;
  }

  get unsentBytes(): number {
    return this.#bytes - this.#setAsideBytes;
  }

  get isFull(): boolean {
    return this.#setAsideBytes >= SET_ASIDE_BYTES_MAX;
  }

  /** `newSender` names the actor the first time, for all its messages: its address may be used again. */
  add(target: string, body: unknown, newSender: () => string): void {
    const last = this.#state.get(LAST_SENT, sentFormat) ?? { sender: newSender(), sequence: 0 };
    const next = { sender: last.sender, sequence: last.sequence + 1 };
    this.#state.set(LAST_SENT, sentFormat, next);
    this.#state.set(keyOf(next), messageFormat, { ...next, target, body });
    this.#bytes += this.#state.bytesOf(keyOf(next));
  }

  unsent(): AddressedMessage[] {
    return this.#state
      .keys(OUTBOX_KEYS)
      .flatMap((key) =>
        this.#setAside.has(key) ? [] : (this.#state.get(key, messageFormat) ?? []),
      )
      .sort((a, b) => a.sequence - b.sequence);
  }

  /** Removes the messages of a post, but for those that were set aside. */
  settle(posted: readonly AddressedMessage[], setAside: ReadonlySet<number>): void {
    for (const message of posted) {
      const key = keyOf(message);
      if (setAside.has(message.sequence)) {
        this.#setAside.add(key);
        this.#setAsideBytes += this.#state.bytesOf(key);
      } else {
        this.#bytes -= this.#state.bytesOf(key);
        this.#state.delete(key);
      }
    }
  }
}

const keyOf = ({ sequence }: SenderSequence) => `${OUTBOX_KEYS}${sequence}`;
