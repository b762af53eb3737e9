import { MeshError } from '../model/errors.js';

/** A message that is no larger than this costs about what its connection does, and is not counted. */
export const SMALL_BYTES = 64 * 1024;

/** What one sender has sent of a message that is not yet whole. */
export interface Reservation {
  /** Says how many bytes that is now: 0 once the message is whole, or the sender has gone. */
  resize(bytes: number): void;
}

interface PartialMessage {
  readonly refuse: (failure: MeshError) => void;
  bytes: number;
  isRefused: boolean;
}

/**
 * Bounds the sum of the messages that are still arriving, over all ports. Past the limit, the
 * senders that have been silent longest lose theirs, so stalled ones cannot keep the others out.
 */
export class ReceiveBudget {
  readonly #maxBytes: number;
  /** In the order in which they were last heard. */
  readonly #senders = new Set<PartialMessage>();
  #bytes = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  /** `refuse` must let go of the bytes. It is called at most once. */
  open(refuse: PartialMessage['refuse']): Reservation {
    const sender = { refuse, bytes: 0, isRefused: false };
    return {
      resize: (bytes) => {
        if (sender.isRefused) return;
        this.#count(sender, bytes);
        this.#makeRoom();
      },
    };
  }

  #count(sender: PartialMessage, bytes: number): void {
    this.#bytes += bytes - sender.bytes;
    sender.bytes = bytes;
    this.#senders.delete(sender);
    if (bytes > 0) this.#senders.add(sender);
  }

  /** A message that is larger than the limit gets in when it is alone. */
  #makeRoom(): void {
    while (this.#bytes > this.#maxBytes && this.#senders.size > 1) {
      const [quietest] = this.#senders;
      if (!quietest) return;
      this.#count(quietest, 0);
      quietest.isRefused = true;
      quietest.refuse(
        new MeshError('OVERLOADED', 'too many large requests are arriving at once; slow down'),
      );
    }
  }
}
