import { asBuffer } from '../../../../lib/json/text.js';
import { eventOfRecord } from '../../../../model/event/kafka.js';
import { cloudEventIn, headerTexts } from '../../../../model/event/kafka-binding.js';
import { traceFields, traceOf } from '../../../../model/trace.js';
import type { BrokerRecord } from '../../../../storage/ports/index.js';
import { contentOf, Json, type SourceRecord } from '../../../index.js';
import type { BrokerSourceConfig } from './settings.js';
import type { ReadablePartition } from './topic.js';

/** Confluent's and Glue's frames start with such a byte, and may be valid UTF-8 all the same. */
const NOT_IN_TEXT = /[^\P{Control}\t\n\r]/u;

export const idOf = (topic: string, partition: ReadablePartition, offset: number) =>
  `${topic}:${partition.name}:${offset}`;

/** A CloudEvent stays as it is. Any other record gets the attributes that it has in the mesh's logs. */
export function sourceRecordOf(
  { offset, timeMs, key, value, headers }: BrokerRecord,
  topic: string,
  partition: ReadablePartition,
  values: BrokerSourceConfig['values'],
): SourceRecord {
  const id = idOf(topic, partition, offset);
  const texts = headerTexts(headers);
  const event = cloudEventIn(value, texts);
  if (event)
    return {
      id,
      isEvent: true,
      data: new Json(asBuffer(event.json).toString()),
    };

  const trace = traceFields(traceOf(texts.get('traceparent'), texts.get('tracestate')));
  const coordinates = { topic, partition: partition.number, offset };
  const { time, partitionkey, kafkapartition, kafkaoffset, kafkaheaders, kafkakeyencoding } =
    eventOfRecord(
      { ...coordinates, timestamp: timeMs, key: key && asBuffer(key).toString('base64'), headers },
      topic,
    );
  return {
    id,
    key: partitionkey,
    subject: topic,
    time,
    extensions: { kafkapartition, kafkaoffset, kafkaheaders, kafkakeyencoding, ...trace },
    data: value && values === 'auto' ? dataOf(value) : (value ?? undefined),
  };
}

function dataOf(value: Uint8Array): unknown {
  const { data } = contentOf(value);
  return typeof data === 'string' && NOT_IN_TEXT.test(data) ? value : data;
}
