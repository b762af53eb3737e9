import { messageOf } from '../../../../lib/errors.js';
import { splitMembers, UNLIMITED } from '../../../../model/event/index.js';
import { Json } from '../../../index.js';
import { isCloudEvent } from '../../../sdk/record.js';
import { linesOf } from '../../common/lines.js';
import { type FileFormat, notText, type FileRow } from './format.js';

function readLines(bytes: Buffer, rowOf: (line: string, start: number) => FileRow) {
  const rows: FileRow[] = [];
  for (const [start, end] of linesOf(bytes)) {
    const line = bytes.subarray(start, end);
    const text = line.toString();
    if (text.trim() !== '') rows.push(notText(line, start) ?? rowOf(text, start));
  }
  return { rows, length: bytes.length };
}

export function textFormat(preambleBytes: number): FileFormat {
  return {
    preambleBytes,
    read: (bytes) => readLines(bytes, (data, start) => ({ start, data })),
    isWhole: () => false,
  };
}

export function jsonLinesFormat(head: Buffer, preambleBytes: number, key?: string): FileFormat {
  if (/^\s*(?:\[\s*\{|\{[ \t]*[\r\n]|\[[ \t]*[\r\n])/.test(head.toString('utf8', preambleBytes)))
    throw new Error(
      'the file is one JSON document, and must have a value on each line; actormesh publish takes it as it is',
    );
  return {
    preambleBytes,
    read: (bytes) => readLines(bytes, (line, start) => jsonRow(line, start, key)),
    isWhole: ({ data }) => data instanceof Json && data.text.endsWith('}'),
  };
}

function jsonRow(line: string, start: number, keyField: string | undefined): FileRow {
  try {
    // It also takes off the byte-order mark of a file that was joined to this one.
    const data = new Json(line.trim());
    if (isCloudEvent(data)) return { start, data, isEvent: true };
    return { start, data, key: keyField === undefined ? undefined : keyOf(data, keyField) };
  } catch (error) {
    const fault =
      error instanceof SyntaxError ? `it is not JSON: ${error.message}` : messageOf(error);
    return { start, data: line, fault };
  }
}

/** A number keeps its spelling, so that two 64-bit ids never become one key. */
function keyOf({ value, text }: Json, field: string): string {
  const key = (value as Partial<Record<string, unknown>> | null)?.[field];
  if (typeof key === 'string' && key !== '') return key;
  if (typeof key !== 'number')
    throw new Error(
      `its field ${JSON.stringify(field)}, which is config.key, must hold some text or a number`,
    );
  if (Number.isSafeInteger(key)) return String(key);
  return Buffer.from(splitMembers(Buffer.from(text), UNLIMITED).get(field) ?? []).toString();
}
