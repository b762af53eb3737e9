import { BadSetting, type SourceBatch, type SourceContext } from '../../index.js';
import { FUTURE_ROWS_MAX } from './future-rows.js';
import { type Page, pagesOf } from './pages.js';
import { TablePosition } from './position.js';
import {
  valueOf,
  isIn,
  isTime,
  textOf,
  type ValueRange,
  type RisingType,
  SECOND,
} from './rising-column.js';
import type { SourceConfig } from './settings.js';
import {
  type SqlColumn,
  type SortKey,
  type PageRequest,
  type PageRow,
  type SqlTable,
  unsafe,
  type TransactionMonitor,
} from './table.js';
import { PendingWatermarks } from './watermarks.js';

/** For a writer to begin its transaction once it has chosen a value, and for a time in whole seconds to pass. */
const GRACE_MS = 1000;
/** How often the database is asked again whether the column can be followed. */
const CHECK_MS = 10_000;
const HELD_WARNING = { afterMs: 5000, everyMs: 30_000 };
/** Without an index, looking into the gaps reads the table. It gets one part in so many of the time. */
const GAP_TIME_SHARE = 30;
/** A row that is dated less far ahead just waits for its time. */
const NEAR_FUTURE = 60n * SECOND;
const ZONES_APART_MAX = 26n * 3600n * SECOND;

/** The highest values at one moment: that of the table, and that of each gap which has rows. */
interface Watermark {
  readonly upTo: string | undefined;
  readonly inGaps: readonly string[];
}

/** Reads a table in the order of a column, and only as far as its rows can no longer change. */
export class TablePoller {
  readonly #table: SqlTable;
  readonly #config: SourceConfig;
  readonly #warn: SourceContext['warn'];
  readonly #order: PageRequest['order'];
  readonly #key: readonly string[];
  /** Undefined if the settings vouch for them. */
  readonly #monitor: TransactionMonitor | undefined;
  readonly #position: TablePosition;
  readonly #watermarks = new PendingWatermarks<Watermark>();
  #isSerial = false;
  /** At the last sample: the highest value, and the position and its gaps. */
  #lastSerial: { highest: bigint; passed: bigint; gaps: readonly ValueRange[] } | undefined;
  readonly #dueMs = { check: 0, gaps: 0, futureWarning: 0 };
  /** By what holds rows back, when that is next to be told. */
  #warnAtMsByBlocker = new Map<string, number>();
  /** The rows at which the last reading stopped. */
  #uncommitted: SortKey[] = [];
  #lastClock: { utc: bigint; askedAtMs: number; answeredAtMs: number } | undefined;

  constructor(
    table: SqlTable,
    config: SourceConfig,
    { position, warn }: SourceContext,
    { order, key }: { order: PageRequest['order']; key: readonly string[] },
  ) {
    const [column] = order;
    const names = order.map(({ name }) => name);
    this.#table = table;
    this.#config = config;
    this.#warn = warn;
    this.#order = order;
    this.#key = key;
    this.#position = new TablePosition(position, names, column.risingType);
    this.#monitor = config.commitWithinMs === undefined ? table.monitorOf(column) : undefined;
  }

  get #column(): SqlColumn {
    return this.#order[0];
  }

  /** Throws if the column cannot be followed. */
  async start(): Promise<void> {
    const { name, type, risingType } = this.#column;
    if (this.#monitor && !risingType) {
      const remedy = 'Follow a serial number or a timestamp';
      throw unsafe('column', `nothing makes "${name}" rise, since its type is ${type}`, remedy);
    }
    await this.#check();
    if (!isTime(risingType)) return;

    const { now } = await this.#readClock();
    const ahead = this.#position.value - now;
    if (ahead <= 0n) return;
    if (ahead <= NEAR_FUTURE) {
      this.#position.rewind(now - NEAR_FUTURE);
      return;
    }
    if (risingType === 'local' && !this.#config.timeZone && ahead < ZONES_APART_MAX)
      throw new BadSetting('timeZone', `"${name}" is ahead of the server's time; name its zone`);
    this.#warn(
      'the stored position is in the future and has hidden rows, so the table is read again',
    );
    this.#position.rewind();
  }

  async *poll(): AsyncGenerator<SourceBatch> {
    await this.#check();
    const watermarks = await this.#releaseWatermarks();
    if (watermarks.length > 0) {
      this.#uncommitted = [];
      const { columns } = await this.#table.describe();
      const read = (after: PageRequest['after'], upTo: string) =>
        this.#pages({ columns, after, upTo });
      for (const text of new Set(watermarks.flatMap(({ inGaps }) => inGaps)))
        yield* this.#readGap(text, read);
      const upTo = watermarks.at(-1)?.upTo;
      for await (const { rows } of upTo === undefined ? [] : read(this.#position.after, upTo)) {
        if (rows.length === 0) continue;
        const fresh = rows.filter((row) => !this.#position.future.has(row));
        this.#position.advance(rows);
        yield this.#batchOf(fresh);
      }
    }
    yield* this.#takeWatermark();

    const blockers = this.#uncommitted.map(
      (texts) => `the transaction that wrote ${texts.join('/')}`,
    );
    const { blocker, latest } = this.#watermarks;
    const isNew = latest?.upTo !== undefined && latest.upTo !== this.#position.after?.[0];
    if (blocker && (isNew || latest?.inGaps.length)) blockers.push(blocker.name);
    this.#warnOfBlockers(blockers);
  }

  async #check(): Promise<void> {
    if (!this.#monitor || performance.now() < this.#dueMs.check) return;
    const { isSerial } = await this.#monitor.check();
    this.#isSerial = isSerial;
    this.#dueMs.check = performance.now() + CHECK_MS;
  }

  async #releaseWatermarks(): Promise<Watermark[]> {
    const askedAtMs = performance.now();
    if (!this.#watermarks.isDue(askedAtMs)) return [];
    return this.#watermarks.release((await this.#monitor?.list()) ?? [], askedAtMs);
  }

  async *#pages(request: Omit<PageRequest, 'order' | 'limit'>) {
    const whole = { ...request, order: this.#order, limit: this.#config.pageRows };
    for await (const page of pagesOf(this.#table, this.#monitor, whole)) {
      if (page.uncommitted) this.#uncommitted.push(page.uncommitted);
      yield page;
    }
  }

  async *#readGap(upTo: string, read: (after: string[], upTo: string) => AsyncIterable<Page>) {
    const { gaps, risingType } = this.#position;
    const gap = risingType && gaps.around(valueOf(risingType, upTo));
    if (!risingType || !gap) return;
    let unfinished: bigint[] = [];
    for await (const { rows, endsValue } of read([textOf(risingType, gap[0])], upTo)) {
      const values = rows.map(({ sortKey }) => valueOf(risingType, sortKey[0] ?? ''));
      const finished = [...new Set([...unfinished, ...values])];
      unfinished = endsValue ? [] : finished.splice(-1);
      for (const value of finished) gaps.fill(value);
      if (rows.length + finished.length > 0) yield this.#batchOf(rows);
    }
  }

  async *#takeWatermark(): AsyncGenerator<SourceBatch> {
    const column = this.#column;
    const { risingType } = this.#position;
    const clock = risingType && isTime(risingType) ? await this.#readClock() : undefined;
    const takenAtMs = performance.now();
    let upTo = await this.#table.highest(column, clock && textOf('instant', clock.past));
    // MySQL may round the limit up, to the column's precision.
    if (clock && upTo && valueOf('instant', upTo) > clock.past) upTo = undefined;
    if (this.#isSerial && risingType)
      this.#detectReset(upTo === undefined ? -1n : valueOf(risingType, upTo));
    const graceMs = this.#config.commitWithinMs ?? (this.#isSerial ? 0 : GRACE_MS);
    const inGaps = risingType ? await this.#highestInGaps(risingType) : [];
    this.#watermarks.add({ upTo, inGaps }, (clock ? takenAtMs : performance.now()) + graceMs);
    if (clock) yield* this.#readFuture(clock.now + NEAR_FUTURE);
  }

  /** Deleting rows only lowers the highest value. If it rises among the values that were read, they are in use again. */
  #detectReset(highest: bigint): void {
    const position = this.#position;
    const last = this.#lastSerial;
    const wasRead = last && highest <= last.passed && !last.gaps.some((gap) => isIn(gap, highest));
    if (wasRead && highest > last.highest) {
      this.#warn(`the counter of "${this.#column.name}" was set back, so the table is read again`);
      this.#watermarks.clear();
      position.rewind();
    }
    this.#lastSerial = { highest, passed: position.value, gaps: [...position.gaps.ranges] };
  }

  async #highestInGaps(risingType: RisingType): Promise<string[]> {
    const { ranges } = this.#position.gaps;
    const startMs = performance.now();
    if (ranges.length === 0 || startMs < this.#dueMs.gaps) return [];
    const texts = await this.#table.highestIn(this.#column, risingType, ranges);
    this.#dueMs.gaps = startMs + GAP_TIME_SHARE * (performance.now() - startMs);
    return texts;
  }

  /** The time as the column tells it. No row that is written from now on can be dated before `past`. */
  async #readClock(): Promise<{ now: bigint; past: bigint }> {
    const askedAtMs = performance.now();
    const zone = this.#column.risingType === 'local' ? this.#config.timeZone : '+00:00';
    const texts = await this.#table.clock(zone);
    const [utc = 0n, now = 0n, inAnHour = 0n] = texts.map((text) => valueOf('instant', text));
    // When summer time ends, an hour of local time comes twice.
    const repeatedFrom = inAnHour - 3600n * SECOND;
    const past = repeatedFrom < now ? repeatedFrom : now;

    const last = this.#lastClock;
    const answeredAtMs = performance.now();
    const micros = (ms: number) => BigInt(Math.ceil(ms)) * 1000n;
    if (last && utc < last.utc + micros(askedAtMs - last.answeredAtMs - GRACE_MS / 2)) {
      this.#warn("the database's clock has gone back, so the latest rows are read again");
      this.#watermarks.clear();
      this.#position.rewind(past - micros(answeredAtMs - last.askedAtMs + GRACE_MS));
    }
    this.#lastClock = { utc, askedAtMs, answeredAtMs };
    return { now, past };
  }

  async *#readFuture(from: bigint): AsyncGenerator<SourceBatch> {
    const { future } = this.#position;
    const order = this.#order;
    const request = { order, after: [textOf('instant', from)], limit: FUTURE_ROWS_MAX + 1 };
    const found = await this.#table.readPage({ ...request, columns: order });
    future.retain(from, found);
    if (found.every((row) => future.has(row))) return;
    if (future.hasRoom) {
      const { columns } = await this.#table.describe();
      const limit = Math.min(request.limit, this.#config.pageRows);
      for await (const { rows } of pagesOf(this.#table, undefined, {
        ...request,
        columns,
        limit,
      })) {
        const fresh = future.admit(rows);
        if (fresh.length > 0) yield this.#batchOf(fresh);
        if (!(future.hasRoom as boolean)) break;
      }
    } else if (performance.now() >= this.#dueMs.futureWarning) {
      this.#dueMs.futureWarning = performance.now() + HELD_WARNING.everyMs;
      const hint = this.#column.risingType === 'local' ? '; check config.timeZone' : '';
      this.#warn(
        `over ${FUTURE_ROWS_MAX} rows are dated in the future, and the rest wait for their time${hint}`,
      );
    }
  }

  #warnOfBlockers(blockers: readonly string[]): void {
    const nowMs = performance.now();
    const dueMsOf = (blocker: string) =>
      this.#warnAtMsByBlocker.get(blocker) ?? nowMs + HELD_WARNING.afterMs;
    this.#warnAtMsByBlocker = new Map(blockers.map((blocker) => [blocker, dueMsOf(blocker)]));
    for (const [blocker, dueMs] of this.#warnAtMsByBlocker) {
      if (dueMs > nowMs) continue;
      this.#warn(`new rows are held back until ${blocker} ends`);
      this.#warnAtMsByBlocker.set(blocker, nowMs + HELD_WARNING.everyMs);
    }
  }

  #batchOf(rows: readonly PageRow[]): SourceBatch {
    const indexes = this.#key.map((name) => this.#order.findIndex((each) => each.name === name));
    const records = rows.map(({ sortKey, data }) => ({
      id: JSON.stringify(sortKey),
      key: indexes.map((index) => sortKey[index]).join('/'),
      type: 'jdbc.row',
      subject: this.#config.table,
      data,
    }));
    return { records, position: this.#position.toText() };
  }
}
