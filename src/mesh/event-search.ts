import { crc32 } from 'node:zlib';
import type { Fate, Sighting } from '../actors/topics/search-protocol.js';
import { partitionAddress } from '../actors/topics/protocol.js';
import { partitionOf } from '../actors/topics/topic.js';
import { range } from '../model/collections.js';
import { MeshError } from '../model/errors.js';
import { checkTopicName, deadLetterTopicOf, isDeadLetterTopic } from '../model/names.js';
import type { Topic } from '../model/topic.js';
import type { Trace } from '../model/trace.js';
import type { RequestContext } from '../security/gate/index.js';
import { checkAdmin, type Core } from './core.js';
import { topicNotFound } from './topics.js';

/** There is no index, so a search reads the logs, from their ends, for no longer than this. */
const SEARCH_MS = 20_000;
const PARTITIONS_AT_ONCE = 8;
/** Dead letters that are looked at for each event that may be shown. */
const LETTERS_PER_EVENT = 20;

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
  readonly fates: readonly (Fate & { name: string; deadLetterId: string | null })[];
}

type Placed = Sighting & { readonly topic: string; readonly partition: number };

/** A broker's other producers choose partitions by rules of their own. */
function partitionsToSearch(topic: Topic, key: string | undefined): number[] {
  return key && !topic.inBroker
    ? [partitionOf({ hash: crc32(key) }, topic)]
    : range(topic.partitions);
}

/** Answers "where is order 123?": finds events by id or key, and each subscription's state for them. */
export class EventSearch {
  readonly #core: Core;

  constructor(core: Core) {
    this.#core = core;
  }

  /** The newest first. Unless `isComplete`, there are more, or time ran out. */
  async find(
    context: RequestContext,
    query: EventQuery,
  ): Promise<{ events: FoundEvent[]; isComplete: boolean }> {
    const { catalog, clock } = this.#core;
    const { tenant } = context;
    const { topic: name, id, key, either, max } = query;
    await checkAdmin(this.#core, context, { action: 'trace', topic: name, isRead: true });
    if (!id && !key && !either)
      throw new MeshError('INVALID_REQUEST', 'say what to look for: id, key, or q for either');
    if (name !== undefined) checkTopicName(name);
    await catalog.fresh();
    const topics =
      name === undefined
        ? catalog.topics(tenant).filter((topic) => !isDeadLetterTopic(topic.name))
        : catalog.topicsMatching(tenant, name);
    if (name !== undefined && topics.length === 0) throw topicNotFound(name);

    // One more than is wanted shows whether there are more.
    const events = await this.#scan(topics, { ...query, max: max + 1 }, clock.now() + SEARCH_MS);
    const shown = events.found.slice(0, max);
    const names = new Set(shown.map(({ topic }) => deadLetterTopicOf(topic)));
    const letters = await this.#scan(
      [...names].flatMap((own) => catalog.topicsMatching(tenant, own)),
      { id, key, either, max: LETTERS_PER_EVENT * max },
      clock.now() + SEARCH_MS,
    );
    return {
      events: shown.map((sighting) => this.#describe(tenant, sighting, letters.found)),
      isComplete: events.isComplete && letters.isComplete && events.found.length <= max,
    };
  }

  /** The partitions take turns, so that the newest events of each are seen before the oldest of any. */
  async #scan(topics: readonly Topic[], query: EventQuery, deadlineMs: number) {
    const { node, clock } = this.#core;
    const { id, key, either, fromMs, toMs, max } = query;
    const waiting = topics.flatMap((topic) =>
      partitionsToSearch(topic, key).map((partition) => {
        const stretch = undefined as { firstOffset: number; endOffset: number } | undefined;
        return { topic, partition, stretch, wanted: max };
      }),
    );
    let found: Placed[] = [];

    async function readOn(place: (typeof waiting)[number]): Promise<void> {
      const { topic, partition } = place;
      const address = partitionAddress(topic, partition);
      const { firstOffset, endOffset } = place.stretch ?? {
        firstOffset: fromMs === undefined ? 0 : await node.ask(address, 'locate', fromMs),
        endOffset: toMs === undefined ? Infinity : await node.ask(address, 'locate', toMs),
      };
      const search = {
        id: id || null,
        key: key || null,
        either: either || null,
        firstOffset,
        endOffset,
        max: place.wanted,
      };
      const page = await node.ask(address, 'search', search);
      found = [
        ...found,
        ...page.sightings.map((each) => ({ ...each, topic: topic.name, partition })),
      ]
        .sort((a, b) => b.timeMs - a.timeMs || b.offset - a.offset)
        .slice(0, max);
      const wanted = place.wanted - page.sightings.length;
      if (wanted > 0 && page.endOffset > firstOffset) {
        waiting.push({ ...place, wanted, stretch: { firstOffset, endOffset: page.endOffset } });
      }
    }

    while (waiting.length > 0 && clock.now() < deadlineMs) {
      await Promise.all(waiting.splice(0, PARTITIONS_AT_ONCE).map(readOn));
    }
    return { found, isComplete: waiting.length === 0 };
  }

  #describe(tenant: string, sighting: Placed, letters: readonly Placed[]): FoundEvent {
    const { topic, partition, offset, timeMs, json, trace, note } = sighting;
    const fates = sighting.fates.map((fate) => {
      const { subscriptionId } = fate;
      const name = this.#core.catalog.subscription(tenant, subscriptionId)?.name ?? '';
      const letter = letters.find(
        ({ note: own }) =>
          own?.kind === 'dead' &&
          own.subscriptionId === subscriptionId &&
          own.topic === topic &&
          own.partition === partition &&
          own.offset === offset &&
          own.atMs >= timeMs,
      );
      if (fate.state !== 'acked' || letter?.note?.kind !== 'dead')
        return { ...fate, name, deadLetterId: null };
      const { attempts, reason } = letter.note;
      return {
        subscriptionId,
        name,
        state: 'dead',
        attempts,
        detail: letter.isResolved ? `${reason} (since replayed or discarded)` : reason,
        deadLetterId: letter.isResolved ? null : `${letter.partition}-${letter.offset}`,
      } as const;
    });
    return {
      topic,
      partition,
      offset,
      timeMs,
      json,
      trace,
      isReplay: note?.kind === 'replay',
      fates,
    };
  }
}
