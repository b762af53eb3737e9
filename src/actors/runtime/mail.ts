import { defineFormat } from '../../storage/ports/format.js';
import { type ActorState, LAST_SENT, OUTBOX_KEYS } from './actor-state.js';

/** A sender numbers its letters, and they reach each target in that order. */
export interface SenderSequence {
  readonly sender: string;
  readonly sequence: number;
  /** The sender's letters to this target that were set aside, and so come out of order. */
  readonly overtakes?: readonly number[];
}

/** A durable message. It arrives at least once; its stamp lets it take effect only once. */
export interface DurableMessage<Body = unknown> extends SenderSequence {
  readonly body: Body;
}

export interface AddressedMessage extends DurableMessage {
  readonly target: string;
}

/** The protocol of an actor that takes mail. Its answer means that the effects are committed. */
export interface Mailed<Body> {
  mail(letters: readonly DurableMessage<Body>[]): void;
}

/** `keepsStamp` marks a set-aside letter that later letters list in `overtakes`. */
export const messageFormat = defineFormat<AddressedMessage & { keepsStamp?: true }>('a letter', 1);
const senderFormat = defineFormat<SenderSequence>("an actor's last stamp", 1);
/** `missing` are the letters before the last that were overtaken, and may still come. */
const stampsFormat = defineFormat<(SenderSequence & { missing?: number[] })[]>(
  "an actor's received stamps",
  1,
);

/** The entry in an actor's state that holds each sender's last stamp. */
const LAST_RECEIVED = '~received';

/** Senders that an actor remembers. A repeat follows soon on a crash, so the stalest can go. */
const SENDERS_MAX = 1024;

/** In the stamp of a letter that is harmless to repeat. */
export const NO_SENDER = '';

/** Notes a stamp in the receiver's state, unless it has been there before. */
export function acceptMessage(state: ActorState, stamp: SenderSequence): boolean {
  const { sender, sequence, overtakes = [] } = stamp;
  if (sender === NO_SENDER) return true;
  const stamps = state.get(LAST_RECEIVED, stampsFormat) ?? [];
  const { sequence: last = 0, missing: before = [] } =
    stamps.find((own) => own.sender === sender) ?? {};
  if (sequence <= last && !before.includes(sequence)) return false;
  const missing = [
    ...before.filter((own) => own !== sequence),
    ...overtakes.filter((own) => own > last && own < sequence),
  ];
  const noted = {
    sender,
    sequence: Math.max(last, sequence),
    ...(missing.length > 0 && { missing }),
  };
  const others = stamps.filter((own) => own.sender !== sender).slice(1 - SENDERS_MAX);
  state.set(LAST_RECEIVED, stampsFormat, [...others, noted]);
  return true;
}

/**
 * The letters that an actor has decided to send. They are part of its state, so a letter exists
 * exactly if the turn that caused it committed, and is posted again after a crash.
 */
export class Outbox {
  readonly #state: ActorState;
  #size: number;

  constructor(state: ActorState) {
    this.#state = state;
    this.#size = state.keys(OUTBOX_KEYS).length;
  }

  get isEmpty(): boolean {
    return this.#size === 0;
  }

  /** `newSender` names the actor the first time, for all its letters: its address may be used again. */
  add(target: string, body: unknown, newSender: () => string): void {
    const last = this.#state.get(LAST_SENT, senderFormat) ?? { sender: newSender(), sequence: 0 };
    const stamp = { sender: last.sender, sequence: last.sequence + 1 };
    this.#state.set(LAST_SENT, senderFormat, stamp);
    this.#state.set(`${OUTBOX_KEYS}${stamp.sequence}`, messageFormat, { ...stamp, target, body });
    this.#size += 1;
  }

  letters(): AddressedMessage[] {
    return this.#state
      .keys(OUTBOX_KEYS)
      .flatMap((key) => this.#state.get(key, messageFormat) ?? [])
      .sort((a, b) => a.sequence - b.sequence);
  }

  remove(letters: readonly SenderSequence[]): void {
    for (const { sequence } of letters) this.#state.delete(`${OUTBOX_KEYS}${sequence}`);
    this.#size -= letters.length;
  }
}
