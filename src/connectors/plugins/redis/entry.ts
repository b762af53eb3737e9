import { isUtf8 } from 'node:buffer';
import { range } from '../../../lib/collections.js';
import { traceFields, traceOf } from '../../../model/trace.js';
import { contentOf, Json, type SourceRecord } from '../../index.js';
import type { SourceConfig } from './settings.js';

/** The field of an entry that holds a whole event. */
export const EVENT_FIELD = 'cloudevent';

/** Its id, and its fields as name, value, name, value. */
export type StreamEntry = readonly [id: Buffer, items: readonly Buffer[]];

export function recordOf([id, items]: StreamEntry, config: SourceConfig): SourceRecord {
  const { stream, field, key } = config;
  const fields = new Map(
    range(items.length / 2).map((n) => [String(items[2 * n]), items[2 * n + 1]]),
  );
  const textOf = (name: string) => fields.get(name)?.toString();
  const record = {
    id: id.toString(),
    key: key === undefined ? stream : textOf(key),
    subject: stream,
    extensions: traceFields(traceOf(textOf('traceparent'), textOf('tracestate'))),
  };
  const faulty = (fault: string) => ({
    ...record,
    fault,
    data: items.map((item) => item.toString('base64')),
  });

  const message = fields.get(field ?? EVENT_FIELD);
  if (fields.size < items.length / 2) return faulty('the entry has two fields of one name');
  if (message) return { ...record, ...contentOf(message) };
  if (field !== undefined) return faulty(`the entry has no field ${field}`);
  if (!items.every((item) => isUtf8(item)))
    return faulty('a field is not UTF-8; name it in config.field');
  const texts = Array.from(fields, ([name, value]) => [name, String(value)]);
  return { ...record, data: new Json(JSON.stringify(Object.fromEntries(texts))) };
}
