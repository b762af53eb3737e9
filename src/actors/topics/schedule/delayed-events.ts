import { ignore } from '../../../lib/async.js';
import type { MeshEvent } from '../../../model/event/index.js';
import { type Delay, dueMsOf } from '../../../model/schedule.js';
import type { Trace } from '../../../model/trace.js';
import { defineFormat } from '../../../storage/ports/format.js';
import type { ActorContext } from '../../runtime/actor.js';
import { type DueEntry, DueIndex } from './due-index.js';
import { ExpiringMap } from './expiring-map.js';
import type { DelayReceipt } from './protocol.js';
import { uptimeClock } from './uptime-clock.js';

/** In base 36, enough for a million events a second for a century. */
const SERIAL_DIGITS = 10;
const SERIAL_KEY = 'serial';

type StoredEvent = readonly [
  json: Uint8Array,
  key: string | null,
  hash: number,
  digestFirst: number,
  digestSecond: number,
  expiresAtMs: number | null,
  trace: Trace | null,
];

const eventFormat = defineFormat<StoredEvent>('a delayed event', 1);
const serialFormat = defineFormat<number>("the last delayed event's number", 1);
const publishFormat = defineFormat<number>('a recent delayed publish', 1);

export function eventOf({ value }: DueEntry): MeshEvent {
  const [json, key, hash, first, second, expiresAtMs, trace] = eventFormat.decode(value);
  return { json, key, hash, digest: [first, second], expiresAtMs, trace };
}

/** The events that wait for their time. Those that are due together keep the order of their publishes. */
export class DelayedEvents {
  readonly index: DueIndex;
  /** The `deliverAt` of each recent publish, by its event's digest and its delay as it was given. */
  readonly recent: ExpiringMap<number>;
  readonly #context: ActorContext;
  #serial: number;

  constructor(context: ActorContext, retryWindowMs: number) {
    this.#context = context;
    this.#serial = context.state.get(SERIAL_KEY, serialFormat) ?? 0;
    // Damage is logged, and must not keep all the other events from firing.
    this.index = new DueIndex(context, 'events', { onDamage: ignore });
    this.recent = new ExpiringMap(context, {
      name: 'publishes',
      format: publishFormat,
      keptMs: retryWindowMs,
      clock: uptimeClock(context),
      onDamage: ignore,
    });
  }

  /** Stores those that are no retries. None is entered under a time before `floorMs`. */
  async publish(
    events: readonly MeshEvent[],
    delay: Delay,
    { nowMs, floorMs }: { nowMs: number; floorMs: number },
  ): Promise<DelayReceipt> {
    const asGiven = 'atMs' in delay ? `@${delay.atMs}` : `+${delay.delayMs}`;
    const keys = events.map(({ digest }) => `${digest[0]}.${digest[1]}${asGiven}`);
    const earlier = await this.recent.get(keys);
    const dueMs = dueMsOf(delay, nowMs);
    const newKeys = new Set<string>();
    const duplicates: number[] = [];
    const added = events.filter((_, index) => {
      const key = keys[index] ?? '';
      const isNew = earlier[index] === undefined && !newKeys.has(key);
      if (isNew) newKeys.add(key);
      else duplicates.push(index);
      return isNew;
    });
    if (added.length > 0) {
      this.add(added, Math.max(dueMs, floorMs));
      this.recent.set(newKeys, dueMs);
    }
    return { deliverAtMs: earlier.map((firstMs) => firstMs ?? dueMs), duplicates };
  }

  add(events: readonly MeshEvent[], dueMs: number): void {
    for (const { json, key, hash, digest, expiresAtMs, trace } of events) {
      const id = (++this.#serial).toString(36).padStart(SERIAL_DIGITS, '0');
      const value = eventFormat.encode([json, key, hash, digest[0], digest[1], expiresAtMs, trace]);
      this.index.add(dueMs, id, value);
    }
    this.#context.state.set(SERIAL_KEY, serialFormat, this.#serial);
  }
}
