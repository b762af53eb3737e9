import assert from 'node:assert/strict';
import { ignore } from '../../../../lib/async.js';
import { sleep } from '../../../../lib/clock.js';
import { MeshError } from '../../../../model/errors.js';
import { digestOf } from '../../../../model/event/digest.js';
import type { Position } from '../../../../model/topic.js';
import { sizeOf } from '../../../../storage/ports/broker-record.js';
import type {
  ActorBroker,
  BrokerClaim,
  BrokerPlace,
  LogExtent,
  LogQuery,
  NewRecord,
} from '../../../../storage/ports/index.js';
import { incompleteRead } from '../../../../storage/ports/log-read.js';
import type { ActorContext } from '../../../runtime/actor.js';
import type { DurableMessage } from '../../../runtime/mail.js';
import type { TopicsDependencies } from '../../dependencies.js';
import type { Appended, IncomingEvent } from '../../protocol.js';
import { type EventBatch, eventsOf, type NotedEvent } from '../batch.js';
import { DedupWindow } from '../dedup/window.js';
import type { PartitionLog } from '../partition-log.js';
import { toRecord } from './broker-binding.js';
import { brokerOf } from './broker-of.js';
import { BrokerEvent, BrokerReader, type Stretch, stretchOf } from './broker-reader.js';
import { takeUpAddedPartitions } from './broker-topic.js';
import { findWritten, isInDoubt, noteAttempt } from './mail-in-doubt.js';

const WATCH_MS = 10_000;
const WATCH_RETRY_MS = 500;
/** The end counts as known for this long after a watch, which is soon followed by the next. */
const FRESH_MS = 100;
/** A publish waits this long for another producer's transaction, which is usually brief. */
const TRANSACTION_WAIT_MS = 1000;
const COUNT_PARTITIONS_MS = 60_000;

type Dependencies = Pick<TopicsDependencies, 'limits' | 'cache' | 'windowMemory' | 'catalog'>;

/** An event of this turn, and the answers that are waiting for its offset. */
interface Unsealed {
  readonly event: NotedEvent;
  readonly record: NewRecord;
  readonly answers: (readonly [offsets: number[], place: number])[];
}

/**
 * A partition's events in a broker. The broker gives the offsets, so a turn writes its events
 * first, and then its state, whose fence decides whether they may be confirmed.
 */
export class BrokerLog implements PartitionLog {
  readonly isDense = false;
  readonly reader: BrokerReader;
  readonly retries: DedupWindow;
  readonly #context: ActorContext;
  readonly #broker: ActorBroker;
  readonly #place: BrokerPlace;
  readonly #deps: Dependencies;
  #extent: LogExtent = { firstOffset: 0, endOffset: 0, bytes: 0, oldestMs: Infinity, newestMs: 0 };
  #claim: BrokerClaim | undefined;
  #unsealed: Unsealed[] = [];
  readonly #unsealedByDigest = new Map<string, Unsealed>();
  /** Infinity during a watch. */
  #knownUntilMs = 0;
  #watchedEnd = 0;
  /** The end of the log when its oldest event was last looked for. */
  #searchedEnd = 0;
  #countedAtMs = -Infinity;
  #lastWriteMs = -Infinity;
  #failure: MeshError | undefined;
  #isDisposed = false;

  private constructor(context: ActorContext, place: BrokerPlace, deps: Dependencies) {
    this.#context = context;
    this.#broker = brokerOf(context);
    this.#place = place;
    this.#deps = deps;
    this.reader = new BrokerReader(deps.cache, (offset, maxBytes) => this.#fetch(offset, maxBytes));
    this.retries = new DedupWindow(context, this, deps);
  }

  static async open(
    context: ActorContext,
    place: BrokerPlace,
    deps: Dependencies,
  ): Promise<BrokerLog> {
    const log = new BrokerLog(context, place, deps);
    await log.refresh(true);
    return log;
  }

  get extent(): LogExtent {
    return this.#extent;
  }

  async append(batches: readonly EventBatch[], keepRepeats = false): Promise<Appended> {
    const claim = await this.#claimed();
    const entries = this.#checked(claim, batches.flatMap(eventsOf));
    await this.#prepare(claim, entries);
    return this.#add(entries, keepRepeats);
  }

  async appendLetters(letters: readonly DurableMessage<readonly IncomingEvent[]>[]): Promise<void> {
    const context = this.#context;
    const claim = await this.#claimed();
    // A dead letter or a replay is known by its stamp, since its event may have many.
    const stamped = letters.map(({ sender, sequence, body }) => ({
      sender,
      sequence,
      body: body.map((event, place) =>
        event.note ? { ...event, digest: digestOf(`${sender} ${sequence} ${place}`) } : event,
      ),
    }));
    // This code has the courier set the letter aside.
    const checked = stamped.map(({ body }) => this.#checked(claim, body, 'INTERNAL'));
    const doubted = stamped.filter((letter) => isInDoubt(context, letter));
    await (doubted.length > 0 ? this.#seeEarlierWrites(claim) : this.refresh(false));
    const written = await findWritten(context, this, doubted);
    await this.#prepare(claim, checked.flat());
    await noteAttempt(context, this, letters);
    letters.forEach((letter, place) => {
      const unwritten = checked[place]?.filter(
        ({ event }) => written.get(event.digest) === undefined,
      );
      if (context.acceptMessage(letter)) this.#add(unwritten ?? [], false);
    });
  }

  async seal(): Promise<undefined> {
    this.#failure = undefined;
    this.#grow(this.#watchedEnd);
    await this.#write();
    this.retries.endTurn();
    // Retention has no time to wait for until it knows of an event, and others write them too.
    if (this.#extent.oldestMs === Infinity && this.#extent.endOffset > this.#searchedEnd)
      await this.#findOldest();
  }

  async #write(): Promise<void> {
    const unsealed = this.#unsealed.splice(0);
    this.#unsealedByDigest.clear();
    if (!this.#claim || unsealed.length === 0) return;
    const { offsets, aloneFrom } = await this.#broker.append(
      this.#place,
      this.#claim.writer,
      unsealed.map(({ record }) => record),
    );

    const events = unsealed.map(({ event, record, answers }, place) => {
      const offset = offsets[place] ?? NaN;
      for (const [own, at] of answers) own[at] = offset;
      if (!event.note) this.retries.add(event.digest, offset, event.json.length);
      this.#lastWriteMs = record.timeMs;
      return new BrokerEvent(event, offset, record.timeMs);
    });
    const nextOffset = (offsets.at(-1) ?? NaN) + 1;
    if (aloneFrom !== null) this.reader.remember(aloneFrom, { events, nextOffset });
    // Otherwise another producer has written, perhaps in a transaction that is still open.
    if (aloneFrom !== null && aloneFrom <= this.#extent.endOffset) this.#grow(nextOffset);
    else await this.refresh(true);
  }

  async refresh(exactly: boolean): Promise<void> {
    if (exactly || this.#context.clock.now() >= this.#knownUntilMs) await this.#askExtent();
  }

  follow(): void {
    if (this.#knownUntilMs === Infinity) return;
    const { clock } = this.#context;
    this.#knownUntilMs = Infinity;
    this.#takeUpAddedPartitions().catch(ignore);
    void this.#broker
      .watch(this.#place, this.#extent.endOffset, WATCH_MS)
      .then(
        (endOffset) => (this.#watchedEnd = endOffset),
        () => sleep(clock, WATCH_RETRY_MS),
      )
      .then(() => {
        this.#knownUntilMs = clock.now() + FRESH_MS;
        if (!this.#isDisposed) this.#context.poke();
      });
  }

  async locate(position: Position): Promise<number> {
    const shownEnd = await this.#askExtent();
    const { firstOffset, endOffset } = this.#extent;
    if (position === 'earliest') return firstOffset;
    if (position === 'latest') return endOffset;
    const found = await this.#ask(() => this.#broker.seek(this.#place, position));
    // A seek misses a write that is confirmed but not shown yet, and retention would then take it.
    const otherwise = position <= this.#lastWriteMs ? shownEnd : endOffset;
    return Math.max(firstOffset, Math.min(endOffset, found?.offset ?? otherwise));
  }

  seek(query: LogQuery): Promise<number> {
    assert('timeMs' in query, 'a broker does not say how large a log is');
    return this.locate(query.timeMs);
  }

  async trim(beforeOffset: number): Promise<void> {
    const { storage, fence } = this.#context;
    assert(this.#isTrimmed, 'only the broker may trim this log');
    await this.retries.beforeTrim(beforeOffset);
    await storage.state.write(fence, { puts: [], deletes: [] });
    await this.#broker.trim(this.#place, beforeOffset);
    this.#shrink(beforeOffset);
    await this.#findOldest();
  }

  /** The broker's topic is deleted as a whole, by the actor of the topic. */
  destroy(): Promise<void> {
    return this.retries.destroy();
  }

  dispose(): void {
    this.#isDisposed = true;
    this.reader.dispose();
    this.retries.dispose();
  }

  get #isTrimmed(): boolean {
    return !this.#place.topic.isAttached && this.#broker.capabilities.trims;
  }

  /** Only a log that is written to pays for a claim. */
  async #claimed(): Promise<BrokerClaim> {
    if (this.#claim) return this.#claim;
    const { storage, fence } = this.#context;
    const claim = await this.#ask(() => this.#broker.claim(this.#place));
    // The broker's last claim wins, whoever makes it. One that is made by a deposed owner stops here.
    await storage.state.write(fence, { puts: [], deletes: [] });
    await this.retries.adopt();
    return (this.#claim = claim);
  }

  /** Another producer's open transaction may hide what the last owner wrote. */
  async #seeEarlierWrites({ endOffset = 0 }: BrokerClaim): Promise<void> {
    await this.#askExtent();
    if (this.#extent.endOffset >= endOffset) return;
    await this.#ask(async () => {
      this.#grow(await this.#broker.watch(this.#place, endOffset - 1, TRANSACTION_WAIT_MS));
      if (this.#extent.endOffset >= endOffset) return;
      throw new MeshError(
        'UNAVAILABLE',
        "another producer's open transaction hides the latest events, so a retry cannot be told from a new event; try again",
      );
    });
  }

  async #prepare(claim: BrokerClaim, entries: readonly Unsealed[]): Promise<void> {
    if (this.retries.mustRead) await this.#seeEarlierWrites(claim);
    await this.retries.prepare(
      entries.flatMap(({ event }) => event.digest),
      true,
    );
  }

  #checked(
    { recordBytesMax, needsKeys }: BrokerClaim,
    events: readonly NotedEvent[],
    code?: 'INTERNAL',
  ): Unsealed[] {
    const nowMs = Math.floor(this.#context.clock.now());
    return events.map((event) => {
      const record = toRecord(event, nowMs);
      if (sizeOf(record) > recordBytesMax)
        throw new MeshError(
          code ?? 'EVENT_TOO_LARGE',
          `the broker's topic takes at most ${recordBytesMax} bytes`,
        );
      if (needsKeys && record.key === null)
        throw new MeshError(
          code ?? 'INVALID_EVENT',
          "the broker's topic is compacted, so an event needs a partitionkey",
        );
      return { event, record, answers: [] };
    });
  }

  #add(entries: readonly Unsealed[], keepRepeats: boolean): Appended {
    const offsets: number[] = [];
    const duplicates: number[] = [];
    this.#context.proveOwnership();
    entries.forEach((entry, place) => {
      const { digest } = entry.event;
      const name = `${digest[0]} ${digest[1]}`;
      const stored = keepRepeats ? undefined : this.retries.find(digest);
      const first = keepRepeats ? undefined : this.#unsealedByDigest.get(name);
      offsets.push(stored ?? NaN);
      if (stored === undefined) (first ?? entry).answers.push([offsets, place]);
      if (stored !== undefined || first) return void duplicates.push(place);
      this.#unsealed.push(entry);
      this.#unsealedByDigest.set(name, entry);
    });
    return { offsets, duplicates };
  }

  async #fetch(offset: number, maxBytes: number): Promise<Stretch> {
    const page = await this.#ask(() => this.#broker.read(this.#place, offset, maxBytes));
    if (page.nextOffset <= offset && offset >= page.firstOffset)
      throw incompleteRead(this.#place.topic.name, offset);
    this.#shrink(page.firstOffset);
    this.#grow(page.nextOffset);
    return stretchOf(page, this.#place);
  }

  /** Resolves to the end as the broker shows it, which may be before our own last write. */
  async #askExtent(): Promise<number> {
    const { firstOffset, endOffset } = await this.#ask(() => this.#broker.extent(this.#place));
    this.#shrink(firstOffset);
    this.#grow(endOffset);
    return endOffset;
  }

  /** A failure can take seconds, so the other messages of its turn get it without waiting again. */
  async #ask<T>(request: () => Promise<T>): Promise<T> {
    if (this.#failure) throw this.#failure;
    try {
      return await request();
    } catch (error) {
      if (error instanceof MeshError) this.#failure = error;
      throw error;
    }
  }

  /** Records in them reach no subscription. The first partition looks for the whole topic. */
  async #takeUpAddedPartitions(): Promise<void> {
    const nowMs = this.#context.clock.now();
    if (this.#place.partition > 0 || nowMs < this.#countedAtMs + COUNT_PARTITIONS_MS) return;
    this.#countedAtMs = nowMs;
    await takeUpAddedPartitions(this.#context, this.#deps.catalog, this.#place);
  }

  async #findOldest(): Promise<void> {
    if (!this.#isTrimmed) return;
    const shownEnd = await this.#askExtent();
    const oldest = await this.#broker.seek(this.#place, 0);
    const unshownMs = shownEnd < this.#extent.endOffset ? this.#context.clock.now() : Infinity;
    this.#searchedEnd = shownEnd;
    this.#extent = { ...this.#extent, oldestMs: oldest?.timeMs ?? unshownMs };
  }

  #grow(endOffset: number): void {
    if (endOffset > this.#extent.endOffset) this.#extent = { ...this.#extent, endOffset };
  }

  #shrink(firstOffset: number): void {
    if (firstOffset > this.#extent.firstOffset) this.#extent = { ...this.#extent, firstOffset };
    this.#grow(firstOffset);
  }
}
