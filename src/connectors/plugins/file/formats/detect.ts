import { extname } from 'node:path';
import { byteOrderMarkIn, wholeLinesIn } from '../../common/lines.js';
import type { FollowedFile } from '../followed-file.js';
import type { SourceConfig } from '../settings.js';
import { csvFormat, type FormatHints } from './csv.js';
import type { FileFormat } from './format.js';
import { jsonLinesFormat, textFormat } from './lines.js';

export const CHUNK_BYTES_MIN = 16 * 1024;
export const ROW_BYTES_MAX = 16 * 1024 * 1024;

const FORMAT_BY_EXTENSION: Partial<Record<string, SourceConfig['format']>> = {
  ...{ '.jsonl': 'jsonl', '.ndjson': 'jsonl', '.json': 'jsonl' },
  ...{ '.csv': 'csv', '.tsv': 'csv' },
};

/** How a file is to be read. Undefined until enough of its start has been written. */
export async function detectFormat(
  file: FollowedFile,
  config: SourceConfig,
  hints: FormatHints & { readonly isSettled: boolean },
): Promise<FileFormat | undefined> {
  const { isSettled, isContinuation } = hints;
  const extension = extname(config.path.replace(/\.gz$/, '')).toLowerCase();
  const { skipLines, key, format = FORMAT_BY_EXTENSION[extension] } = config;
  if (isContinuation && format === 'jsonl') return jsonLinesFormat(Buffer.alloc(0), 0, key);
  for (let length = CHUNK_BYTES_MIN; length <= ROW_BYTES_MAX; length *= 4) {
    const head = await file.bytes.readAt(file.start, length);
    const isAll = head.length < length;
    if (head.length < 4 && !isSettled && wholeLinesIn(head) === 0) return undefined;
    const from = isContinuation ? 0 : afterLines(head, byteOrderMarkIn(head), skipLines);
    if (from !== undefined && format === 'jsonl') return jsonLinesFormat(head, from, key);
    if (from !== undefined && format !== 'csv') return textFormat(from);
    const lines = isAll && isSettled ? head : head.subarray(0, wholeLinesIn(head));
    const found = from === undefined ? undefined : csvFormat(lines, from, config, hints);
    if (found || isAll) return found;
  }
  throw new Error(
    'there is no header and row in the first 16 MiB of the file; is a quote not closed?',
  );
}

/** The offset after so many lines, if they are all there. */
function afterLines(head: Buffer, from: number, count: number): number | undefined {
  const match = new RegExp(`^(?:[^\\r\\n]*(?:\\r\\n|\\r(?!\\n)|\\n)){${count}}`).exec(
    head.toString('latin1', from),
  );
  return match ? from + match[0].length : undefined;
}
