import assert from 'node:assert/strict';
import { entryOf } from '../../../dist/src/lib/collections.js';
import { Pipe } from './world.js';

const LATE_MS_MAX = 2000;

/** What joins the nodes' buses. It keeps order and loses nothing until it is told otherwise. */
export class Network {
  /** For each message and receiver, the chance that it is lost, comes late, or comes twice. */
  noise = { drop: 0, delay: 0, repeat: 0 };
  /** Functions of a sender's and a receiver's name. No message passes where one holds. */
  cuts = new Set();
  #world;
  #maxPayload;
  #subscribers = new Map();

  constructor(world, maxPayload) {
    this.#world = world;
    this.#maxPayload = maxPayload;
  }

  /** A `Bus` for a process. Whoever cuts it off may raise its `outages`. */
  connect(name, process) {
    const pipes = new Map();
    const pipeTo = (other) => entryOf(pipes, other, () => new Pipe(this.#world, other));
    return {
      maxPayload: this.#maxPayload,
      outages: 0,
      publish: (subject, bytes) => {
        assert(bytes.length <= this.#maxPayload, `${bytes.length} bytes are too many for the bus`);
        for (const to of this.#subscribers.get(subject) ?? []) {
          if (!this.#isCut(name, to.name)) this.#carry(pipeTo(to.process), to, bytes);
        }
      },
      subscribe: (subject, receive) => {
        const subscribers = entryOf(this.#subscribers, subject, () => new Set());
        const subscriber = { name, process, receive };
        subscribers.add(subscriber);
        return () => {
          subscribers.delete(subscriber);
          subscriber.receive = undefined;
        };
      },
      afterBatch: (callback) => process.receiveAt(this.#world.nowMs + 0.05, callback),
    };
  }

  #isCut(from, to) {
    for (const isCut of this.cuts) if (isCut(from, to)) return true;
    return false;
  }

  #carry(pipe, to, bytes) {
    const { random, nowMs } = this.#world;
    const { drop, delay, repeat } = this.noise;
    const arrive = () => to.receive?.(Buffer.from(bytes));
    const arriveLate = () => to.process.receiveAt(nowMs + random.scaled(1, LATE_MS_MAX), arrive);
    if (random.chance(drop)) return;
    if (random.chance(repeat)) arriveLate();
    if (random.chance(delay)) arriveLate();
    else pipe.send(random.scaled(0.2, 4), arrive);
  }
}
