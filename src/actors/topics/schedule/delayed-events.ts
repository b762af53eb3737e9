import { ignore } from '../../../lib/async.js';
import { groupBy, groupWithin } from '../../../lib/collections.js';
import type { MeshEvent } from '../../../model/event/index.js';
import { type Delay, type Delays, dueMsOf } from '../../../model/schedule.js';
import type { Trace } from '../../../model/trace.js';
import { defineFormat } from '../../../storage/ports/format.js';
import type { ActorContext } from '../../runtime/actor.js';
import { type DueEntry, DueIndex } from './due-index.js';
import { ExpiringMap } from './expiring-map.js';
import type { DelayReceipt } from './protocol.js';
import { uptimeClock } from './uptime-clock.js';

/** In base 36, enough for a million entries a second for a century. */
const SERIAL_DIGITS = 10;
const SERIAL_KEY = 'serial';
/** The events of one publish share entries of about this size, which costs less than one for each. */
const ENTRY_BYTES = 30 * 1024;

type StoredEvent = readonly [
  json: Uint8Array,
  key: string | null,
  hash: number,
  digestFirst: number,
  digestSecond: number,
  expiresAtMs: number | null,
  trace: Trace | null,
];

const eventsFormat = defineFormat<StoredEvent[]>('a group of delayed events', 1);
const serialFormat = defineFormat<number>('the number of the last group of delayed events', 1);
const publishFormat = defineFormat<number>('a recent delayed publish', 1);

export function eventsOf({ value }: DueEntry): MeshEvent[] {
  return eventsFormat.decode(value).map(([json, key, hash, first, second, expiresAtMs, trace]) => {
    return { json, key, hash, digest: [first, second], expiresAtMs, trace };
  });
}

function toStored({ json, key, hash, digest, expiresAtMs, trace }: MeshEvent): StoredEvent {
  return [json, key, hash, digest[0], digest[1], expiresAtMs, trace];
}

/** Half of a digest as ASCII, 7 bits to a character. Printing its digits takes several times as long. */
function textOf(half: number): string {
  const [high, low] = [Math.floor(half / 2 ** 28), half % 2 ** 28];
  return String.fromCharCode(
    high >> 14,
    (high >> 7) & 127,
    high & 127,
    low >> 21,
    (low >> 14) & 127,
    (low >> 7) & 127,
    low & 127,
  );
}

const asGiven = (delay: Delay) => ('atMs' in delay ? `@${delay.atMs}` : `+${delay.delayMs}`);

/** The events that wait for their time. Those that are due together keep the order of their publishes. */
export class DelayedEvents {
  readonly index: DueIndex;
  /** When each recent publish was stored, by its event's digest and its delay as it was given. */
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
    delays: Delays,
    { nowMs, floorMs }: { nowMs: number; floorMs: number },
  ): Promise<DelayReceipt> {
    const delayAt = (index: number) => (Array.isArray(delays) ? (delays[index] as Delay) : delays);
    const common = Array.isArray(delays) ? undefined : asGiven(delays);
    const keys = events.map(
      ({ digest }, index) =>
        textOf(digest[0]) + textOf(digest[1]) + (common ?? asGiven(delayAt(index))),
    );
    const earlier = await this.recent.get(keys);
    const deliverAtMs = earlier.map((firstMs, index) => dueMsOf(delayAt(index), firstMs ?? nowMs));
    const newKeys = new Set<string>();
    const added: number[] = [];
    const duplicates: number[] = [];
    keys.forEach((key, index) => {
      (earlier[index] === undefined && !newKeys.has(key) ? added : duplicates).push(index);
      newKeys.add(key);
    });
    const dueMsAt = (index: number) => deliverAtMs[index] ?? 0;
    if (added.length === 0) return { deliverAtMs, duplicates };
    for (const [dueMs, own] of groupBy(added, (index) => Math.max(dueMsAt(index), floorMs)))
      this.#addGroups(
        own.map((index) => events[index] as MeshEvent),
        dueMs,
      );
    this.#storeSerial();
    this.recent.set(
      added.map((index) => keys[index] ?? ''),
      nowMs,
    );
    return { deliverAtMs, duplicates };
  }

  add(events: readonly MeshEvent[], dueMs: number): void {
    this.#addGroups(events, dueMs);
    this.#storeSerial();
  }

  #addGroups(events: readonly MeshEvent[], dueMs: number): void {
    for (const group of groupWithin(events, ENTRY_BYTES, ({ json }) => json.length)) {
      const id = (++this.#serial).toString(36).padStart(SERIAL_DIGITS, '0');
      this.index.add(dueMs, id, eventsFormat.encode(group.map(toStored)), group.length);
    }
  }

  #storeSerial(): void {
    this.#context.state.set(SERIAL_KEY, serialFormat, this.#serial);
  }
}
