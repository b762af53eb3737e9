import { crc32 } from 'node:zlib';
import type { DeadLetterNote } from '../actors/topics/log/batch.js';
import { originalOf } from '../actors/topics/partition/dead-letter.js';
import { partitionAddress } from '../actors/topics/protocol.js';
import type { DeliveryStatus, SearchHit } from '../actors/topics/search-protocol.js';
import { partitionOf } from '../actors/topics/topic.js';
import { entryOf, groupBy, range } from '../lib/collections.js';
import type { Topic } from '../model/topic.js';
import type { Trace } from '../model/trace.js';
import type { DeliveryDependencies } from './dependencies.js';

/** There is no index, so a search reads the logs, from their ends, for no longer than this. */
const SEARCH_MS = 20_000;
const PARTITIONS_AT_ONCE = 8;
/** Dead letters that are looked at for each event that may be shown. */
const DEAD_LETTERS_PER_EVENT = 20;

export interface EventQuery {
  /** By default, all the tenant's. */
  readonly topic?: string;
  readonly id?: string;
  readonly key?: string;
  /** The id or the key. */
  readonly either?: string;
  readonly fromMs?: number;
  readonly toMs?: number;
  readonly max: number;
}

export interface FoundEvent {
  readonly topic: string;
  readonly partition: number;
  readonly offset: number;
  readonly timeMs: number;
  readonly json: Uint8Array;
  readonly trace: Trace | null;
  readonly isReplay: boolean;
  /** It has left its topic, and is known only from its dead letters. */
  readonly isRemoved: boolean;
  readonly statuses: readonly NamedStatus[];
}

type NamedStatus = DeliveryStatus & { readonly name: string; readonly deadLetterId: string | null };
type LocatedHit = SearchHit & { readonly topic: string; readonly partition: number };
type DeadLetterHit = LocatedHit & { readonly note: DeadLetterNote };

const isDeadLetter = (hit: LocatedHit): hit is DeadLetterHit => hit.note?.kind === 'dead';

function isCopyOf(
  { note }: DeadLetterHit,
  { topic, partition, offset, timeMs }: LocatedHit,
): boolean {
  return (
    note.topic === topic &&
    note.partition === partition &&
    note.offset === offset &&
    note.atMs >= timeMs
  );
}

function newestFirst(a: Pick<SearchHit, 'timeMs' | 'offset'>, b: typeof a): number {
  return b.timeMs - a.timeMs || b.offset - a.offset;
}

/** A broker's other producers choose partitions by rules of their own. */
function partitionsToSearch(topic: Topic, key: string | undefined): number[] {
  return key && !topic.inBroker
    ? [partitionOf({ hash: crc32(key) }, topic)]
    : range(topic.partitions);
}

/** Answers "where is order 123?": finds events by id or key, and each subscription's state for them. */
export class LogSearch {
  readonly #deps: DeliveryDependencies;

  constructor(deps: DeliveryDependencies) {
    this.#deps = deps;
  }

  /** The newest first. Unless `isComplete`, there are more, or time ran out. */
  async find(
    tenant: string,
    { topics, deadLetterTopics }: Record<'topics' | 'deadLetterTopics', readonly Topic[]>,
    query: EventQuery,
  ): Promise<{ events: FoundEvent[]; isComplete: boolean }> {
    const { clock } = this.#deps;
    const { id, key, either, fromMs, toMs, max } = query;
    // One more than is wanted shows whether there are more.
    const events = await this.#scan(topics, { ...query, max: max + 1 }, clock.now() + SEARCH_MS);
    const deadMax = DEAD_LETTERS_PER_EVENT * max;
    const dead = await this.#scan(
      deadLetterTopics,
      { id, key, either, fromMs, max: deadMax },
      clock.now() + SEARCH_MS,
    );
    const deadLetters = dead.found.filter(isDeadLetter);
    const found = [
      ...events.found.map((hit) => this.#describe(tenant, hit, deadLetters)),
      ...(await this.#describeRemoved(tenant, deadLetters)).filter(
        ({ timeMs }) => timeMs >= (fromMs ?? 0) && timeMs < (toMs ?? Infinity),
      ),
    ].sort(newestFirst);
    return {
      events: found.slice(0, max),
      isComplete:
        events.isComplete && dead.isComplete && dead.found.length < deadMax && found.length <= max,
    };
  }

  /** The partitions take turns, so that the newest events of each are seen before the oldest of any. */
  async #scan(topics: readonly Topic[], query: EventQuery, deadlineMs: number) {
    const { node, clock } = this.#deps;
    const { id, key, either, fromMs, toMs, max } = query;
    const waiting = topics.flatMap((topic) =>
      partitionsToSearch(topic, key).map((partition) => {
        const offsets = undefined as { firstOffset: number; endOffset: number } | undefined;
        return { topic, partition, offsets, wanted: max };
      }),
    );
    let found: LocatedHit[] = [];

    async function readOn(scan: (typeof waiting)[number]): Promise<void> {
      const { topic, partition } = scan;
      const address = partitionAddress(topic, partition);
      const { firstOffset, endOffset } = scan.offsets ?? {
        firstOffset: fromMs === undefined ? 0 : await node.ask(address, 'locate', fromMs),
        endOffset: toMs === undefined ? Infinity : await node.ask(address, 'locate', toMs),
      };
      const search = {
        id: id || null,
        key: key || null,
        either: either || null,
        firstOffset,
        endOffset,
        max: scan.wanted,
      };
      const page = await node.ask(address, 'search', search);
      found = [...found, ...page.hits.map((each) => ({ ...each, topic: topic.name, partition }))]
        .sort(newestFirst)
        .slice(0, max);
      const wanted = scan.wanted - page.hits.length;
      if (wanted > 0 && page.endOffset > firstOffset) {
        waiting.push({ ...scan, wanted, offsets: { firstOffset, endOffset: page.endOffset } });
      }
    }

    while (waiting.length > 0 && clock.now() < deadlineMs) {
      await Promise.all(waiting.splice(0, PARTITIONS_AT_ONCE).map(readOn));
    }
    return { found, isComplete: waiting.length === 0 };
  }

  #describe(tenant: string, hit: LocatedHit, deadLetters: readonly DeadLetterHit[]): FoundEvent {
    const { topic, partition, offset, timeMs, json, trace, note } = hit;
    const own = deadLetters.filter((deadLetter) => isCopyOf(deadLetter, hit));
    const statuses = hit.statuses.map((status) => this.#withDeadLetter(tenant, status, own));
    const isReplay = note?.kind === 'replay';
    return { topic, partition, offset, timeMs, json, trace, isReplay, isRemoved: false, statuses };
  }

  /** The events that have left their topic, and of which only these dead letters tell. */
  async #describeRemoved(tenant: string, deadLetters: readonly DeadLetterHit[]) {
    const { catalog } = this.#deps;
    const byOriginal = groupBy(deadLetters, ({ note }) =>
      JSON.stringify([note.topic, note.partition, note.offset, note.storedAtMs]),
    );
    const firstOffsets = new Map<string, Promise<number>>();
    const removed: FoundEvent[] = [];
    for (const own of byOriginal.values()) {
      const { json, trace, note } = own[0] as DeadLetterHit;
      if (await this.#isKept(tenant, note, firstOffsets)) continue;
      const { topic, partition, offset, storedAtMs: timeMs = note.atMs } = note;
      const subscriptionIds = new Set([
        ...own.map((deadLetter) => deadLetter.note.subscriptionId),
        ...catalog.subscriptionsTo(tenant, topic).map(({ id }) => id),
      ]);
      const unknown = {
        state: 'unknown',
        attempts: null,
        detail: 'the event is no longer kept',
      } as const;
      removed.push({
        topic,
        partition,
        offset,
        timeMs,
        json: originalOf(json, note),
        trace,
        isReplay: false,
        isRemoved: true,
        statuses: [...subscriptionIds].map((subscriptionId) =>
          this.#withDeadLetter(tenant, { subscriptionId, ...unknown }, own),
        ),
      });
    }
    return removed;
  }

  async #isKept(
    tenant: string,
    note: DeadLetterNote,
    firstOffsets: Map<string, Promise<number>>,
  ): Promise<boolean> {
    const { catalog, node } = this.#deps;
    const topic = catalog.topic(tenant, note.topic);
    // A topic that is younger than the dead letter has only the name of the one that it came from.
    if (!topic || topic.createdAtMs > note.atMs || note.partition >= topic.partitions) return false;
    const address = partitionAddress(topic, note.partition);
    const first = entryOf(firstOffsets, address, () => node.ask(address, 'locate', 'earliest'));
    return note.offset >= (await first);
  }

  #withDeadLetter(
    tenant: string,
    status: DeliveryStatus,
    ofEvent: readonly DeadLetterHit[],
  ): NamedStatus {
    const { subscriptionId, state } = status;
    const name = this.#deps.catalog.subscription(tenant, subscriptionId)?.name ?? '';
    const deadLetter = ofEvent.find(({ note }) => note.subscriptionId === subscriptionId);
    if (!deadLetter) return { ...status, name, deadLetterId: null };
    const deadLetterId = deadLetter.isResolved
      ? null
      : `${deadLetter.partition}-${deadLetter.offset}`;
    // After a seek back, the subscription has the event a second time.
    if (!['dead', 'unknown', 'skipped'].includes(state)) return { ...status, name, deadLetterId };
    const { attempts, reason } = deadLetter.note;
    const detail = deadLetter.isResolved ? `${reason} (since replayed or discarded)` : reason;
    return { subscriptionId, name, state: 'dead', attempts, detail, deadLetterId };
  }
}
