import { BadSetting, type SourceBatch, type SourceContext } from '../../index.js';
import { FUTURE_ROWS_MAX } from './future-rows.js';
import { pagesOf } from './pages.js';
import { TablePosition } from './position.js';
import { isIn, isTime, SECOND, textOf, valueOf, type ValueRange } from './rising-column.js';
import type { SourceConfig } from './settings.js';
import {
  type PageRequest,
  type PageRow,
  type SortKey,
  type SqlColumn,
  type SqlTable,
  type TransactionMonitor,
  unsafe,
} from './table.js';
import { PendingWatermarks, type Watermark } from './watermarks.js';

/** Lets a writer that has chosen a value begin its transaction, and a time in whole seconds pass. */
const GRACE_MS = 1000;
/** How often the database is asked again whether the column can be followed. */
const CHECK_MS = 10_000;
const HELD_WARNING = { afterMs: 5000, everyMs: 30_000 };
/** Without an index, a query of the gaps scans the table. It may take 1/30 of the time. */
const GAP_TIME_SHARE = 30;
/** A row that is dated less far ahead just waits for its time. */
const NEAR_FUTURE = 60n * SECOND;
const ZONES_APART_MAX = 26n * 3600n * SECOND;

/**
 * Reads a table in the order of a rising column. Transactions do not commit in that order, so each
 * poll notes the highest value as a watermark, and a later poll reads up to it once no open
 * transaction can have a lower one.
 */
export class TablePoller {
  readonly #table: SqlTable;
  readonly #config: SourceConfig;
  readonly #warn: SourceContext['warn'];
  readonly #order: PageRequest['order'];
  readonly #key: readonly string[];
  /** Undefined with `commitWithinMs`, which replaces it. */
  readonly #monitor: TransactionMonitor | undefined;
  readonly #position: TablePosition;
  readonly #watermarks = new PendingWatermarks();
  #isSerial = false;
  /** At the last watermark: the highest value, and the position and its gaps. */
  #lastSerial: { highest: bigint; passed: bigint; gaps: readonly ValueRange[] } | undefined;
  readonly #dueMs = { check: 0, gaps: 0, futureWarning: 0 };
  /** By the name of a transaction that holds rows back. */
  #warnAtMs = new Map<string, number>();
  /** The uncommitted rows at which the last read stopped. */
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
    const askedAtMs = performance.now();
    if (this.#watermarks.isDue(askedAtMs)) {
      const released = this.#watermarks.release((await this.#monitor?.list()) ?? [], askedAtMs);
      if (released.length > 0) yield* this.#readUpTo(released);
    }
    yield* this.#takeWatermark();
    this.#warnOfBlockers();
  }

  async #check(): Promise<void> {
    if (!this.#monitor || performance.now() < this.#dueMs.check) return;
    const { isSerial } = await this.#monitor.check();
    this.#isSerial = isSerial;
    this.#dueMs.check = performance.now() + CHECK_MS;
  }

  async *#readUpTo(watermarks: readonly Watermark[]): AsyncGenerator<SourceBatch> {
    const position = this.#position;
    this.#uncommitted = [];
    const { columns } = await this.#table.describe();
    for (const upTo of new Set(watermarks.flatMap(({ inGaps }) => inGaps)))
      yield* this.#readGap(columns, upTo);
    const upTo = watermarks.at(-1)?.upTo;
    if (upTo === undefined) return;
    for await (const { rows } of this.#pages({ columns, after: position.after, upTo })) {
      if (rows.length === 0) continue;
      const fresh = rows.filter((row) => !position.future.has(row));
      position.advance(rows);
      yield this.#batchOf(fresh);
    }
  }

  async *#pages(request: Omit<PageRequest, 'order' | 'limit'>) {
    const whole = { ...request, order: this.#order, limit: this.#config.pageRows };
    for await (const page of pagesOf(this.#table, this.#monitor, whole)) {
      if (page.uncommitted) this.#uncommitted.push(page.uncommitted);
      yield page;
    }
  }

  async *#readGap(columns: readonly SqlColumn[], upTo: string): AsyncGenerator<SourceBatch> {
    const { gaps, risingType } = this.#position;
    const gap = risingType && gaps.around(valueOf(risingType, upTo));
    if (!risingType || !gap) return;
    let unfinished: bigint[] = [];
    const after = [textOf(risingType, gap[0])];
    for await (const { rows, endsValue } of this.#pages({ columns, after, upTo })) {
      const values = rows.map(({ sortKey }) => valueOf(risingType, sortKey[0] ?? ''));
      const finished = [...new Set([...unfinished, ...values])];
      unfinished = endsValue ? [] : finished.splice(-1);
      for (const value of finished) gaps.fill(value);
      if (rows.length + finished.length > 0) yield this.#batchOf(rows);
    }
  }

  async *#takeWatermark(): AsyncGenerator<SourceBatch> {
    const { risingType } = this.#position;
    const clock = isTime(risingType) ? await this.#readClock() : undefined;
    const takenAtMs = performance.now();
    let upTo = await this.#highest(clock && textOf('instant', clock.past));
    // MySQL may round the limit up, to the column's precision.
    if (clock && upTo && valueOf('instant', upTo) > clock.past) upTo = undefined;
    if (this.#isSerial && risingType)
      this.#detectReset(upTo === undefined ? -1n : valueOf(risingType, upTo));
    const graceMs = this.#config.commitWithinMs ?? (this.#isSerial ? 0 : GRACE_MS);
    const inGaps = await this.#highestInGaps();
    this.#watermarks.add({ upTo, inGaps }, (clock ? takenAtMs : performance.now()) + graceMs);
    if (clock) yield* this.#readFuture(clock.now + NEAR_FUTURE);
  }

  /** A delete only lowers the highest value. If it rises among values that were read, the counter was reset. */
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

  async #highest(upTo: string | undefined): Promise<string | undefined> {
    const order = [this.#column] as const;
    const request = { columns: order, order, upTo, limit: 1, isDescending: true };
    return (await this.#table.readPage(request))[0]?.sortKey[0];
  }

  async #highestInGaps(): Promise<string[]> {
    const { ranges } = this.#position.gaps;
    const startMs = performance.now();
    if (ranges.length === 0 || startMs < this.#dueMs.gaps) return [];
    const texts = await this.#table.highestIn(this.#column, ranges);
    this.#dueMs.gaps = startMs + GAP_TIME_SHARE * (performance.now() - startMs);
    return texts;
  }

  /** The time in the column's zone. No row that is written from now on can be dated before `past`. */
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
      const pages = pagesOf(this.#table, undefined, { ...request, columns, limit });
      for await (const { rows } of pages) {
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

  #warnOfBlockers(): void {
    const names = this.#uncommitted.map((key) => `the transaction that wrote ${key.join('/')}`);
    const { blocker, latest } = this.#watermarks;
    const isNew = latest?.upTo !== undefined && latest.upTo !== this.#position.after?.[0];
    if (blocker && (isNew || latest?.inGaps.length)) names.push(blocker.name);
    const nowMs = performance.now();
    const dueMsOf = (name: string) => this.#warnAtMs.get(name) ?? nowMs + HELD_WARNING.afterMs;
    this.#warnAtMs = new Map(names.map((name) => [name, dueMsOf(name)]));
    for (const [name, dueMs] of this.#warnAtMs) {
      if (dueMs > nowMs) continue;
      this.#warn(`new rows are held back until ${name} ends`);
      this.#warnAtMs.set(name, nowMs + HELD_WARNING.everyMs);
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
