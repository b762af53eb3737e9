import { basename } from 'node:path';
import { sleep, systemClock as clock, toSteadyMs } from '../../../lib/clock.js';
import type { SourceBatch, SourceContext, SourceRecord } from '../../index.js';
import { BATCH_RECORDS_MAX } from '../common/batch-size.js';
import { beforeNulLine, wholeLinesIn } from '../common/lines.js';
import { nulsAtStartOf } from './bytes.js';
import { listingOf } from './folder.js';
import type { FollowedFile } from './followed-file.js';
import { CHUNK_BYTES_MIN, detectFormat, ROW_BYTES_MAX } from './formats/detect.js';
import type { FileFormat, FileRow } from './formats/format.js';
import { isAtStart, checksumOf, type FilePosition, type CsvLayout } from './position.js';
import { type EndReason, endReasonOf, type FoundFile, newerThan } from './rotation.js';
import type { SourceConfig } from './settings.js';

const CHUNK_BYTES = 256 * 1024;
/** A longer header is left out of the position, which is stored with every batch. */
const LAYOUT_LENGTH_MAX = 16 * 1024;
const NOTHING = Buffer.alloc(0);

/** How far a file was read. */
export interface ReadEnd {
  readonly position: FilePosition;
  /** Undefined for a position that was stored. */
  readonly endReason?: EndReason;
  readonly tail?: UnendedLine;
}

/** A file's last bytes, which have no line end. After a cut, the next file may have their rest. */
interface UnendedLine {
  /** The offset after them. */
  readonly end: number;
  readonly bytes: Buffer;
  /** What is published of them if the next file does not continue them. */
  readonly records: readonly SourceRecord[];
}

/** Reads the rows of one file, until it is rotated, deleted or rewritten. */
export class RowReader {
  readonly #found: FoundFile;
  readonly #file: FollowedFile;
  readonly #config: SourceConfig;
  readonly #context: SourceContext;
  readonly #previous: ReadEnd | undefined;
  /** The previous file's last line without an end, until something of this file has been read. */
  #tail: UnendedLine | undefined;
  /** The start of this file's first row, which was in the file before it. */
  #carried: Buffer = NOTHING;
  #unended: FilePosition['unended'];
  #format: FileFormat | undefined;
  #layout: CsvLayout | undefined;
  #rowBytes = 0;
  #idleState = { version: '', sinceMs: 0, isReported: false };

  constructor(
    found: FoundFile,
    last: ReadEnd | undefined,
    config: SourceConfig,
    context: SourceContext,
  ) {
    this.#found = found;
    this.#file = found.file;
    this.#config = config;
    this.#context = context;
    this.#previous = last;
    this.#layout = last?.position.table;
    if (!last) return;
    const isSame = found.relation === 'same';
    if (!isSame)
      this.#tail = last.tail ?? { end: last.position.offset, bytes: NOTHING, records: [] };
    // If the file had only one row, without a line end, that row is all that identifies it.
    if (isSame || (isAtStart(last.position) && last.endReason !== 'rotated'))
      this.#unended = last.position.unended;
  }

  async *batches(): AsyncGenerator<SourceBatch, ReadEnd> {
    const file = this.#file;
    const { signal } = this.#context;
    let endReason = this.#isAtStart ? yield* this.#begin() : undefined;
    if (endReason) return yield* this.#end(endReason);
    yield this.#batchOf([]);
    for (let length = CHUNK_BYTES_MIN; !signal.aborted;) {
      const own = await file.peek(length, endReason !== undefined);
      if (!own || (await this.#wasCutUnread())) break;
      const isAtEnd = own.length < length;
      const bytes = this.#carried.length > 0 ? Buffer.concat([this.#carried, own]) : own;
      const { rows, length: taken } = await this.#read(bytes, isAtEnd, endReason !== undefined);
      if (taken > 0) {
        const records = this.#recordsOf(rows, bytes);
        file.advance(bytes.subarray(this.#carried.length, taken));
        [this.#carried, this.#tail, this.#unended] = [NOTHING, undefined, undefined];
        if (rows.length > 0) this.#rowBytes = taken / rows.length;
        // Short rows are many, so the next read is sized to give about one batch.
        const wanted = rows.length > 0 ? Math.ceil(BATCH_RECORDS_MAX * this.#rowBytes) : 2 * length;
        length = Math.min(CHUNK_BYTES, Math.max(CHUNK_BYTES_MIN, wanted));
        yield this.#batchOf(records);
      } else if (!isAtEnd) {
        if (length >= ROW_BYTES_MAX)
          throw new Error(
            `the row at byte ${file.offset} is longer than 16 MiB, or has a quote that is not closed`,
          );
        length = Math.min(ROW_BYTES_MAX, 4 * length);
      } else if (endReason) {
        const records = this.#recordsOf(this.#lastRowsOf(bytes), bytes);
        return yield* this.#end(endReason, { end: file.offset + own.length, bytes, records });
      } else {
        // A file that has been rotated or deleted is read one more time, for its last writes.
        endReason = await endReasonOf(file, this.#config.path);
        if (!endReason) yield* this.#idle(bytes);
      }
    }
    return yield* this.#end('changed');
  }

  get #isAtStart(): boolean {
    return this.#file.offset === this.#file.start;
  }

  get #isNamed(): boolean {
    return this.#file.entry.path === this.#config.path;
  }

  /** Waits for content, skips a hole, and reports what is lost. Returns a reason if no content came. */
  async *#begin(): AsyncGenerator<SourceBatch, EndReason | undefined> {
    const file = this.#file;
    const { path, pollMs } = this.#config;
    const { signal, warn } = this.#context;
    const { relation, loss, hasRotations } = this.#found;
    const end = this.#tail?.end ?? 0;
    let start = await file.holeLength();
    if (loss) yield this.#lost('file', loss);
    else if (relation === 'other' && this.#previous?.endReason !== 'deleted')
      warn(
        `${path} was changed or replaced, and is read from its start; anything that it had after byte ${end} is gone`,
      );
    if (start === undefined) yield this.#batchOf([]);
    for (let endReason: EndReason | undefined; start === undefined;) {
      if (endReason) return endReason;
      endReason = await endReasonOf(file, path);
      if (!endReason) await sleep(clock, pollMs, signal);
      const before = file.version;
      if (signal.aborted || !(await file.peek(0)) || (await this.#wasCutUnread())) return 'changed';
      if (file.version !== before || endReason) start = await file.holeLength();
    }

    file.startAt(start);
    if (end > 0 && start === end) {
      this.#carried = this.#tail?.bytes ?? NOTHING;
      this.#unended = this.#previous?.position.unended;
      return undefined;
    }
    if (this.#tail?.records.length) yield { records: this.#tail.records };
    this.#tail = undefined;
    // A file that was saved anew may have other columns.
    if (start === 0 && relation === 'other' && !hasRotations) this.#layout = undefined;
    if (end > 0 && start > end && !loss)
      yield this.#lost(
        'cut',
        `bytes ${end} to ${start} of ${path} were cut off, and are in no copy`,
      );
    return undefined;
  }

  /** While nothing has been read, only a new copy shows that the file was filled and cut. */
  async #wasCutUnread(): Promise<boolean> {
    const { modifiedMs } = this.#file;
    if (!this.#isAtStart || !this.#isNamed || modifiedMs <= this.#found.newestMs) return false;
    return newerThan(this.#found.newestMs, (await listingOf(this.#config.path)).rotated).length > 0;
  }

  /** The whole rows that the bytes start with, and how many bytes they take. */
  async #read(
    bytes: Buffer,
    isAtEnd: boolean,
    isFinal: boolean,
  ): Promise<{ rows: FileRow[]; length: number }> {
    const file = this.#file;
    const nothing = { rows: [], length: 0 };
    const format = (this.#format ??= await this.#detect(isAtEnd, isFinal));
    if (!format) return nothing;
    const preamble = file.start + format.preambleBytes - file.offset;
    if (preamble > 0) return { rows: [], length: Math.min(preamble, bytes.length) };
    // NULs at the end may be room that a writer has set aside.
    const nuls = nulsAtStartOf(bytes);
    if (nuls > 0) return isAtEnd && nuls === bytes.length ? nothing : { rows: [], length: nuls };

    const lines = bytes.subarray(0, wholeLinesIn(bytes));
    const clean = lines.subarray(0, beforeNulLine(lines));
    let whole = format.read(clean);
    if (whole.length === 0 && clean.length < lines.length) whole = format.read(lines);
    if (whole.length > 0 || !isAtEnd || bytes.length === 0) return whole;
    const last = format.read(bytes);
    const [row] = last.rows;
    return row && !row.fault && format.isWhole(row) ? last : nothing;
  }

  async #detect(isAtEnd: boolean, isFinal: boolean): Promise<FileFormat | undefined> {
    const format = await detectFormat(this.#file, this.#config, {
      layout: this.#layout,
      isContinuation: this.#file.start > 0,
      hasPublished: !this.#isAtStart,
      isSettled: isAtEnd && (isFinal || this.#isSettled()),
      isFinal,
    });
    const isKept = JSON.stringify(format?.layout ?? null).length <= LAYOUT_LENGTH_MAX;
    if (format) this.#layout = isKept ? format.layout : undefined;
    return format;
  }

  /** The row, if any, of a last line without an end. */
  #lastRowsOf(bytes: Buffer): FileRow[] {
    if (!this.#format || bytes.length === 0 || bytes[0] === 0) return [];
    const { rows, length } = this.#format.read(bytes);
    return length > 0 ? rows : [{ start: 0, data: bytes, fault: 'a quote is not closed' }];
  }

  /**
   * A last line without an end may be how the file was saved, or half of a write. It is published
   * once it has settled, but the offset stays before it, so that it comes again whole if it grows.
   */
  async *#idle(bytes: Buffer): AsyncGenerator<SourceBatch> {
    const { path, pollMs } = this.#config;
    if (this.#isSettled() && !this.#idleState.isReported) {
      this.#idleState.isReported = true;
      const rows = this.#lastRowsOf(bytes);
      const fault = this.#file.bytes.damage ?? rows[0]?.fault;
      if (fault) {
        this.#context.warn(
          `waiting for the rest of the row at byte ${this.#file.offset}: ${fault}`,
        );
      } else if (rows.length > 0) {
        const records = this.#recordsOf(rows, bytes);
        this.#unended = { length: bytes.length, mark: checksumOf(bytes) };
        yield this.#batchOf(records);
      } else if (!this.#format && bytes.length > 0 && this.#config.header === undefined) {
        this.#context.warn(
          `${path} has no row below its header yet; if it has no header, set config.header to false`,
        );
      }
    }
    await sleep(clock, pollMs, this.#context.signal);
  }

  #isSettled(): boolean {
    const { version, modifiedMs } = this.#file;
    if (version !== this.#idleState.version) {
      const sinceMs = Math.min(toSteadyMs(clock, modifiedMs), clock.now());
      this.#idleState = { version, sinceMs, isReported: false };
    }
    return clock.now() - this.#idleState.sinceMs >= this.#config.settleMs;
  }

  /** `bytes` are those that the rows were read from. */
  #recordsOf(rows: readonly FileRow[], bytes: Buffer): SourceRecord[] {
    const { path, type } = this.#config;
    const subject = basename(path);
    const { number } = this.#file;
    const offset = this.#file.offset - this.#carried.length;
    const records = rows.map(({ start, data, isEvent, fault, key }) => ({
      id: `${number}:${offset + start}`,
      ...{ type, subject, data, isEvent, fault, key: key ?? subject },
    }));
    const [first] = records;
    if (!first || !this.#unended || rows[0]?.start !== 0) return records;
    const { length, mark } = this.#unended;
    const next = bytes.subarray(length, length + 1);
    if (checksumOf(bytes.subarray(0, length)) === mark && wholeLinesIn(next) === next.length)
      return records.slice(1);
    first.id += `+${mark.slice(0, 8)}`;
    return records;
  }

  #batchOf(records: readonly SourceRecord[]): SourceBatch {
    const file = this.#file;
    const unread = Math.max(0, file.size - file.offset);
    // An unread rotated file has no content to identify it, so the position stays in the previous file.
    const isKnown = !this.#isAtStart || (this.#isNamed && !this.#tail?.bytes.length);
    return {
      records,
      position: isKnown ? JSON.stringify(this.#position) : undefined,
      lag: this.#rowBytes > 0 && !this.#unended ? unread / this.#rowBytes : 0,
    };
  }

  get #position(): FilePosition {
    const { position } = this.#file;
    const modifiedMs =
      this.#isAtStart && this.#isNamed ? this.#found.newestMs : position.modifiedMs;
    return { ...position, modifiedMs, unended: this.#unended, table: this.#layout };
  }

  *#end(endReason: EndReason, tail = this.#tail): Generator<SourceBatch, ReadEnd> {
    const { bytes, entry } = this.#file;
    if (bytes.damage && endReason === 'rotated')
      yield this.#lost('end', `the rest of ${entry.path} is lost: ${bytes.damage}`);
    return { position: this.#position, endReason, tail };
  }

  /** A warning is soon replaced by the next, so a note of the loss is also set aside. */
  #lost(kind: string, fault: string): SourceBatch {
    this.#context.warn(fault);
    return { records: [{ id: `${this.#file.number}:lost-${kind}`, fault }] };
  }
}
