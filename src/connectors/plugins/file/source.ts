import { basename, extname } from 'node:path';
import { sleep, systemClock as clock } from '../../../model/clock.js';
import type { Source, SourceBatch, SourceContext } from '../../index.js';
import { csvFormat } from './csv.js';
import { FollowedFile, parsePosition } from './follower.js';
import { afterLines, byteOrderMarkIn, type Format, type Row, wholeLinesIn } from './format.js';
import type { SourceConfig } from './settings.js';
import { jsonLinesFormat, textFormat } from './lines.js';

const CHUNK_BYTES = 256 * 1024;
/** Short rows are many, and a batch should stay near a thousand. */
const ROWS_WANTED = 1000;
const CHUNK_BYTES_MIN = 16 * 1024;
const ROW_BYTES_MAX = 16 * 1024 * 1024;

const FORMAT_BY_EXTENSION: Partial<Record<string, SourceConfig['format']>> = {
  ...{ '.jsonl': 'jsonl', '.ndjson': 'jsonl', '.json': 'jsonl' },
  ...{ '.csv': 'csv', '.tsv': 'csv' },
};

export const readFile: Source<SourceConfig> = async function* (config, context) {
  const { signal, warn } = context;
  let position = parsePosition(context.position);
  let isDone = false;
  for (let isMissed = false; !signal.aborted;) {
    const file = await FollowedFile.open(config.path, position, isDone);
    if (!file) {
      if (!isMissed && !position) warn(`${config.path} is not there yet; check config.path`);
      isMissed = true;
      yield { records: [] };
      await sleep(clock, config.pollMs, signal);
      continue;
    }
    try {
      isDone = (yield* new Reading(file, config, context).batches()) === 'rotated';
      position = file.position;
    } finally {
      await file.close();
    }
  }
};

/** The reading of one file, until another takes its place. */
class Reading {
  readonly #file: FollowedFile;
  readonly #config: SourceConfig;
  readonly #context: SourceContext;
  #format: Format | undefined;
  #rowBytes = 0;
  #quiet = { size: -1, sinceMs: 0, isReported: false };

  constructor(file: FollowedFile, config: SourceConfig, context: SourceContext) {
    this.#file = file;
    this.#config = config;
    this.#context = context;
  }

  async *batches(): AsyncGenerator<SourceBatch, string> {
    const file = this.#file;
    const { path, pollMs } = this.#config;
    const { signal } = this.#context;
    yield this.#batchOf([], 0);
    let length = CHUNK_BYTES_MIN;
    let fate = 'current';
    while (!signal.aborted) {
      const bytes = await file.peek(length);
      if (!bytes) return 'rewritten';
      const isAtEnd = bytes.length < length;
      const { rows, length: taken } = await this.#read(bytes, isAtEnd, fate === 'rotated');
      if (taken > 0) {
        const start = file.offset;
        file.advance(bytes.subarray(0, taken));
        if (rows.length > 0) this.#rowBytes = taken / rows.length;
        length = Math.min(
          CHUNK_BYTES,
          Math.max(CHUNK_BYTES_MIN, Math.ceil(ROWS_WANTED * this.#rowBytes)),
        );
        yield this.#batchOf(rows, start);
      } else if (!isAtEnd) {
        if (length >= ROW_BYTES_MAX)
          throw new Error(
            `the row at byte ${file.offset} is longer than 16 MiB, or has a quote that is not closed`,
          );
        length = Math.min(ROW_BYTES_MAX, 4 * length);
      } else if (fate !== 'current') {
        return fate;
      } else {
        // Once it is known to be over, it is read one more time.
        fate = await file.fate(path);
        if (fate === 'current') await sleep(clock, pollMs, signal);
      }
    }
    return 'stopped';
  }

  /** The rows that are ready, and how many bytes they take. `isFinal`: nothing will be added. */
  async #read(
    bytes: Buffer,
    isAtEnd: boolean,
    isFinal: boolean,
  ): Promise<{ rows: Row[]; length: number }> {
    const nothing = { rows: [], length: 0 };
    const isSettled = isAtEnd && (isFinal || this.#isQuiet());
    const format = (this.#format ??= await this.#findFormat(isSettled));
    if (!format) return nothing;
    const preamble = format.preambleBytes - this.#file.offset;
    if (preamble > 0) return { rows: [], length: Math.min(preamble, bytes.length) };

    const whole = format.read(bytes.subarray(0, wholeLinesIn(bytes)));
    if (whole.length > 0 || !isAtEnd || bytes.length === 0) return whole;
    // The last line has no end. It may be how the file was saved, or half of a write.
    const last = format.read(bytes);
    const [row] = last.rows;
    if (row && !row.fault && (isSettled || format.isWhole(row))) return last;
    const fault = row?.fault ?? (last.length === 0 ? 'a quote is not closed' : undefined);
    if (isFinal)
      return { rows: fault ? [{ start: 0, data: bytes, fault }] : [], length: bytes.length };
    if (fault && isSettled && !this.#quiet.isReported) {
      this.#quiet.isReported = true;
      this.#context.warn(`waiting for the rest of the row at byte ${this.#file.offset}: ${fault}`);
    }
    return nothing;
  }

  #isQuiet(): boolean {
    const { size, modifiedMs } = this.#file;
    if (size !== this.#quiet.size)
      this.#quiet = { size, sinceMs: Math.min(modifiedMs, clock.now()), isReported: false };
    return clock.now() - this.#quiet.sinceMs >= this.#config.settleMs;
  }

  /** Undefined until enough of the file's start has been written. */
  async #findFormat(isSettled: boolean): Promise<Format | undefined> {
    const {
      path,
      skipLines,
      key,
      format = FORMAT_BY_EXTENSION[extname(path).toLowerCase()],
    } = this.#config;
    for (let length = CHUNK_BYTES_MIN; length <= ROW_BYTES_MAX; length *= 4) {
      const head = await this.#file.readAt(0, length);
      const isAll = head.length < length;
      if (head.length < 4 && !isSettled && wholeLinesIn(head) === 0) return undefined;
      const from = afterLines(head, byteOrderMarkIn(head), skipLines);
      if (from !== undefined && format === 'jsonl') return jsonLinesFormat(head, from, key);
      if (from !== undefined && format !== 'csv') return textFormat(from);
      const lines = isAll && isSettled ? head : head.subarray(0, wholeLinesIn(head));
      const found = from === undefined ? undefined : csvFormat(lines, from, this.#config);
      if (found || isAll) return found;
    }
    throw new Error(
      'there is no header and row in the first 16 MiB of the file; is a quote not closed?',
    );
  }

  #batchOf(rows: readonly Row[], offset: number): SourceBatch {
    const file = this.#file;
    const { path, type } = this.#config;
    const subject = basename(path);
    const unread = Math.max(0, file.size - file.offset);
    return {
      records: rows.map(({ start, data, isEvent, fault, key }) => ({
        id: `${file.number}:${offset + start}`,
        ...{ type, subject, data, isEvent, fault, key: key ?? subject },
      })),
      position: JSON.stringify(file.position),
      lag: this.#rowBytes > 0 ? unread / this.#rowBytes : 0,
    };
  }
}
