import { MeshError } from '../model/errors.js';

/** A message up to this size uses about as much memory as its connection, and is not counted. */
export const SMALL_BYTES = 64 * 1024;

/** The share of the budget that one incomplete message holds. */
export interface ArrivingMessage {
  /** Takes the bytes received so far, or 0 once the message is complete or its sender has gone. */
  resize(bytes: number): void;
}

interface PartialMessage {
  readonly refuse: (failure: MeshError) => void;
  bytes: number;
  isRefused: boolean;
}

/**
 * Bounds the sum of the messages that are still arriving, over all ports. Past the limit, the
 * messages that have been stalled longest are refused, so that they cannot keep others out.
 */
export class ReceiveBudget {
  readonly #maxBytes: number;
  readonly #onRefusal: () => void;
  /** The one that has been stalled longest is first. */
  readonly #messages = new Set<PartialMessage>();
  #bytes = 0;

  constructor(maxBytes: number, onRefusal: () => void) {
    this.#onRefusal = onRefusal;
    this.#maxBytes = maxBytes;
  }

  /** `refuse` must free the message's buffers. It is called at most once. */
  open(refuse: PartialMessage['refuse']): ArrivingMessage {
    const message = { refuse, bytes: 0, isRefused: false };
    return {
      resize: (bytes) => {
        if (message.isRefused) return;
        this.#count(message, bytes);
        this.#makeRoom();
      },
    };
  }

  #count(message: PartialMessage, bytes: number): void {
    this.#bytes += bytes - message.bytes;
    message.bytes = bytes;
    this.#messages.delete(message);
    if (bytes > 0) this.#messages.add(message);
  }

  /** A message that is larger than the limit gets in when it is alone. */
  #makeRoom(): void {
    while (this.#bytes > this.#maxBytes && this.#messages.size > 1) {
      const [quietest] = this.#messages;
      if (!quietest) return;
      this.#count(quietest, 0);
      quietest.isRefused = true;
      this.#onRefusal();
      quietest.refuse(
        new MeshError('OVERLOADED', 'too many large requests are arriving at once; slow down'),
      );
    }
  }
}
