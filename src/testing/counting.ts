import { type EventLoop, nodeEventLoop } from '../actors/runtime/scheduler.js';
import type { PeerLink, PeerMessage } from '../transport/peer.js';

/** Counts the actors' steps, after each of which the scheduler calls it. */
export class CountingLoop implements EventLoop {
  steps = 0;

  afterPass(callback: () => void): void {
    nodeEventLoop.afterPass(callback);
  }

  afterMicrotasks(callback: () => void): void {
    this.steps += 1;
    nodeEventLoop.afterMicrotasks(callback);
  }
}

/** A worker's link to the main thread, which knows what the worker is waiting for. */
export class CountingLink implements PeerLink {
  /** The methods of the open calls, by id. An `ask` is left out, since an actor may park it. */
  readonly unanswered = new Map<number, string>();
  received = 0;
  readonly #link: PeerLink;

  constructor(link: PeerLink) {
    this.#link = link;
  }

  send(message: PeerMessage): void {
    if (message[0] === 'call' && message[1] !== 0 && message[2] !== 'ask')
      this.unanswered.set(message[1], message[2]);
    this.#link.send(message);
  }

  listen(receive: (message: PeerMessage) => void): void {
    this.#link.listen((message) => {
      this.received += 1;
      if (message[0] !== 'call') this.unanswered.delete(message[1]);
      receive(message);
    });
  }
}
