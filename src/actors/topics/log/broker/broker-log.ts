import assert from 'node:assert/strict';
import { ignore } from '../../../../lib/async.js';
import { sleep } from '../../../../lib/clock.js';
import { MeshError } from '../../../../model/errors.js';
import type { Position } from '../../../../model/topic.js';
import { sizeOf } from '../../../../storage/ports/broker-record.js';
import type {
  ActorBroker,
  BrokerClaim,
  BrokerPlace,
  LogExtent,
  NewRecord,
} from '../../../../storage/ports/index.js';
import { incompleteRead } from '../../../../storage/ports/log-read.js';
import type { ActorContext } from '../../../runtime/actor.js';
import type { TopicsDependencies } from '../../dependencies.js';
import type { Appended, EventMessage } from '../../protocol.js';
import { type EventBatch, eventsOf, type NotedEvent } from '../batch.js';
import { DigestTable } from '../dedup/digest-table.js';
import { DedupWindow, type FindDuplicate } from '../dedup/window.js';
import { withMailDigests } from '../mail-digests.js';
import type { BaseLog, LogPage } from '../partition-log.js';
import { TurnFailure } from '../turn-failure.js';
import { toRecord } from './broker-binding.js';
import { BrokerEvent, BrokerReader, toLogPage } from './broker-reader.js';
import { brokerOf, isTrimmedByMesh, takeUpAddedPartitions } from './broker-topic.js';
import { findWritten, isInDoubt, noteAttempt } from './mail-in-doubt.js';

const WATCH_MS = 10_000;
const WATCH_RETRY_MS = 500;
/** The end counts as known for this long after a watch or a write has shown it. */
const FRESH_MS = 100;
/** A publish waits this long for another producer's transaction, which is usually brief. */
const TRANSACTION_WAIT_MS = 1000;
const COUNT_PARTITIONS_MS = 60_000;

/** An event of this turn, and the answers that are waiting for its offset. */
interface UnsealedEvent {
  readonly event: NotedEvent;
  readonly record: NewRecord;
  readonly answers: (readonly [offsets: number[], index: number])[];
}

/**
 * A partition's events in a broker. The broker gives the offsets, so a turn writes its events
 * first, and then its state, whose fence decides whether they may be confirmed.
 */
export class BrokerLog implements BaseLog {
  readonly isDense = false;
  readonly isShared = true;
  readonly reader: BrokerReader;
  readonly dedup: DedupWindow;
  readonly #context: ActorContext;
  readonly #broker: ActorBroker;
  readonly #place: BrokerPlace;
  readonly #deps: TopicsDependencies;
  readonly #isTrimmed: boolean;
  readonly #failure = new TurnFailure();
  #extent: LogExtent = { firstOffset: 0, endOffset: 0, bytes: 0, oldestMs: Infinity, newestMs: 0 };
  #claim: BrokerClaim | undefined;
  #unsealed: UnsealedEvent[] = [];
  /** Their indexes. */
  #unsealedByDigest = new DigestTable();
  /** Infinity during a watch. */
  #knownUntilMs = 0;
  #watchedEnd = 0;
  /** The end of the log when its oldest event was last looked for. */
  #searchedEnd = 0;
  #countedAtMs = -Infinity;
  #lastWriteMs = -Infinity;
  #isDisposed = false;

  /** Its extent is empty until the first `refresh`. */
  constructor(context: ActorContext, place: BrokerPlace, deps: TopicsDependencies) {
    this.#context = context;
    this.#broker = brokerOf(context);
    this.#place = place;
    this.#deps = deps;
    this.#isTrimmed = isTrimmedByMesh(context, place.topic);
    this.reader = new BrokerReader(deps.cache, (offset, maxBytes) => this.#fetch(offset, maxBytes));
    this.dedup = new DedupWindow(context, this, deps);
  }

  get extent(): LogExtent {
    return this.#extent;
  }

  async append(batches: readonly EventBatch[], keepRepeats = false): Promise<Appended> {
    const claim = await this.#claimed();
    const incoming = this.#checked(claim, batches.flatMap(eventsOf));
    const find = await this.#prepare(incoming);
    return this.#add(incoming, keepRepeats ? undefined : find);
  }

  async appendMail(
    messages: readonly EventMessage[],
    keep: (event: NotedEvent) => boolean = () => true,
  ): Promise<readonly number[]> {
    const context = this.#context;
    const claim = await this.#claimed();
    const checked = messages.map((message) => {
      const body = withMailDigests(message);
      return { ...message, body, incoming: this.#checked(claim, body) };
    });
    const inDoubt = checked.filter((message) => isInDoubt(context, message));
    await (inDoubt.length > 0 ? this.seeEarlierWrites() : this.refresh(false));
    const written = await findWritten(context, this, inDoubt);
    const find = await this.#prepare(checked.flatMap(({ incoming }) => incoming));
    await noteAttempt(context, this, messages);
    const accepted = context.acceptMessages(checked).flatMap(({ incoming }) => incoming);
    const kept = accepted.filter(({ event }) => keep(event));
    return this.#add(kept, (digest) => written.get(digest) ?? find(digest)).offsets;
  }

  async seal(): Promise<undefined> {
    this.#failure.endTurn();
    this.#grow(this.#watchedEnd);
    await this.#write();
    this.dedup.endTurn();
    // Retention needs the time of the oldest event, which another producer may just have written.
    if (this.#extent.oldestMs === Infinity && this.#extent.endOffset > this.#searchedEnd)
      await this.#findOldest();
  }

  async #write(): Promise<void> {
    const unsealed = this.#unsealed.splice(0);
    if (!this.#claim || unsealed.length === 0) return;
    this.#unsealedByDigest = new DigestTable();
    const { offsets, aloneFrom } = await this.#broker.append(
      this.#place,
      this.#claim.writer,
      unsealed.map(({ record }) => record),
    );

    const events = unsealed.map(({ event, record, answers }, index) => {
      const offset = offsets[index] ?? NaN;
      for (const [own, at] of answers) own[at] = offset;
      if (!event.note) this.dedup.add(event.digest, offset, event.json.length);
      this.#lastWriteMs = record.timeMs;
      // A copy, since in the cache a view would keep the whole body that it came in.
      return new BrokerEvent({ ...event, json: Buffer.from(event.json) }, offset, record.timeMs);
    });
    const nextOffset = (offsets.at(-1) ?? NaN) + 1;
    if (aloneFrom !== null) this.reader.remember(aloneFrom, { events, nextOffset });
    // Otherwise another producer has written, perhaps in a transaction that is still open.
    if (aloneFrom === null || aloneFrom > this.#extent.endOffset) return this.refresh(true);
    this.#grow(nextOffset);
    this.#knownUntilMs = Math.max(this.#knownUntilMs, this.#context.clock.now() + FRESH_MS);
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
    const found = await this.#failure.attempt(() => this.#broker.seek(this.#place, position));
    // A seek misses a write that is confirmed but not shown yet, and retention would then take it.
    const otherwise = position <= this.#lastWriteMs ? shownEnd : endOffset;
    return Math.max(firstOffset, Math.min(endOffset, found?.offset ?? otherwise));
  }

  /** A broker does not say how large a log is, so it counts as empty. */
  locateLastBytes(): Promise<number> {
    return this.locate('earliest');
  }

  async trim(beforeOffset: number): Promise<void> {
    assert(this.#isTrimmed, 'only the broker may trim this log');
    await this.dedup.beforeTrim(beforeOffset);
    await this.#context.writeAhead([]);
    await this.#broker.trim(this.#place, beforeOffset);
    this.#shrink(beforeOffset);
    await this.#findOldest();
  }

  /** The broker's topic is deleted as a whole, by the actor of the topic. */
  destroy(): Promise<void> {
    return this.dedup.destroy();
  }

  dispose(): void {
    this.#isDisposed = true;
    this.reader.dispose();
    this.dedup.dispose();
  }

  /** Only a log that is written to pays for a claim. */
  async #claimed(): Promise<BrokerClaim> {
    if (this.#claim) return this.#claim;
    const claim = await this.#failure.attempt(() => this.#broker.claim(this.#place));
    // The broker's last claim wins, whoever makes it. A deposed owner must not use its own.
    await this.#context.writeAhead([]);
    await this.dedup.adopt();
    return (this.#claim = claim);
  }

  /** Another producer's open transaction may hide what the last owner wrote. */
  async seeEarlierWrites(): Promise<void> {
    const { endOffset = 0 } = await this.#claimed();
    await this.#askExtent();
    if (this.#extent.endOffset >= endOffset) return;
    await this.#failure.attempt(async () => {
      this.#grow(await this.#broker.watch(this.#place, endOffset - 1, TRANSACTION_WAIT_MS));
      if (this.#extent.endOffset >= endOffset) return;
      throw new MeshError(
        'UNAVAILABLE',
        "another producer's open transaction hides the latest events, so a retry cannot be told from a new event; try again",
      );
    });
  }

  async #prepare(incoming: readonly UnsealedEvent[]): Promise<FindDuplicate> {
    if (this.dedup.mustRead) await this.seeEarlierWrites();
    const digests: number[] = [];
    for (const { event } of incoming) digests.push(event.digest[0], event.digest[1]);
    return this.dedup.prepare(digests, true);
  }

  #checked(
    { recordBytesMax, needsKeys }: BrokerClaim,
    events: readonly NotedEvent[],
  ): UnsealedEvent[] {
    const nowMs = Math.floor(this.#context.clock.wallMs());
    return events.map((event) => {
      this.#context.charge(event.json.length);
      const record = toRecord(event, nowMs);
      if (sizeOf(record) > recordBytesMax)
        throw new MeshError(
          'EVENT_TOO_LARGE',
          `the broker's topic takes at most ${recordBytesMax} bytes`,
        );
      if (needsKeys && record.key === null)
        throw new MeshError(
          'INVALID_EVENT',
          "the broker's topic is compacted, so an event needs a partitionkey",
        );
      return { event, record, answers: [] };
    });
  }

  #add(incoming: readonly UnsealedEvent[], find: FindDuplicate | undefined): Appended {
    const offsets: number[] = [];
    const duplicates: number[] = [];
    this.#context.proveOwnership();
    incoming.forEach((each, index) => {
      const { digest } = each.event;
      const stored = find?.(digest);
      const firstAt = find && this.#unsealedByDigest.get(digest);
      const first = firstAt === undefined ? undefined : this.#unsealed[firstAt];
      offsets.push(stored ?? NaN);
      if (stored === undefined) (first ?? each).answers.push([offsets, index]);
      if (stored !== undefined || first) return void duplicates.push(index);
      this.#unsealedByDigest.set(digest[0], digest[1], this.#unsealed.push(each) - 1);
    });
    return { offsets, duplicates };
  }

  async #fetch(offset: number, maxBytes: number): Promise<LogPage> {
    const page = await this.#failure.attempt(() =>
      this.#broker.read(this.#place, offset, maxBytes),
    );
    if (page.nextOffset <= offset && offset >= page.firstOffset)
      throw incompleteRead(this.#place.topic.name, offset);
    this.#shrink(page.firstOffset);
    this.#grow(page.nextOffset);
    return toLogPage(page, this.#place);
  }

  /** Resolves to the end as the broker shows it, which may be before our own last write. */
  async #askExtent(): Promise<number> {
    const { firstOffset, endOffset } = await this.#failure.attempt(() =>
      this.#broker.extent(this.#place),
    );
    this.#shrink(firstOffset);
    this.#grow(endOffset);
    return endOffset;
  }

  /** No subscription reads an added partition until the topic has it. Partition 0 checks for all. */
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
    const unshownMs = shownEnd < this.#extent.endOffset ? this.#context.clock.wallMs() : Infinity;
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
