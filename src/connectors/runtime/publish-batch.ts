import { hash } from 'node:crypto';
import { range } from '../../model/collections.js';
import { rejectsTopicOf } from '../../model/connector.js';
import { hasCode } from '../../model/errors.js';
import { toAttributeText } from '../../model/event/index.js';
import type { Refusal, SourceBatch } from '../sdk/plugin.js';
import { bytesOf, eventOf, type SourceRecord } from '../sdk/record.js';
import { type Run, sourceOf } from './run.js';

/** A record that is set aside goes in parts, so that none is too large to keep. */
const PART_BYTES = 256 * 1024;
const ATTRIBUTE_LENGTH_MAX = 512;

export const isRefusal = (error: unknown): error is Error =>
  hasCode(error, 'INVALID_EVENT', 'EVENT_TOO_LARGE') ||
  // What a topic's framing finds wrong with a record.
  (error instanceof Error && 'status' in error && error.status === 422);

export interface Sending {
  readonly bytes: number;
  /** Resolves once each record is in the topic, or has been set aside. */
  readonly refusals: Promise<Refusal[]>;
}

/** Hands the batch to the client before it returns, so batches keep the order of the calls. */
export function publishBatch(run: Run, batch: SourceBatch): Sending {
  const source = sourceOf(run.definition);
  const type = `${run.pluginName}.record`;
  const refusals: Refusal[] = [];
  const texts = new Map<number, string>();
  let bytes = 0;
  batch.records.forEach((record, index) => {
    if (record.fault !== undefined) {
      refusals.push({ index, reason: record.fault });
      bytes += bytesOf(record).length;
      return;
    }
    const text = eventOf(record, source, type);
    texts.set(index, text);
    bytes += text.length;
  });
  const finish = async () => {
    refusals.push(...(await publish(run, texts)));
    refusals.sort((a, b) => a.index - b.index);
    const setAside = ({ index, reason }: Refusal) =>
      publishRejected(run, batch.records[index] as SourceRecord, reason);
    if (!batch.tellsSender) await Promise.all(refusals.map(setAside));
    return refusals;
  };
  return { bytes, refusals: finish() };
}

async function publish(
  { client, definition }: Run,
  texts: Map<number, string>,
): Promise<Refusal[]> {
  try {
    await client.publishBatch(definition.topic, texts.values());
    return [];
  } catch (error) {
    if (!isRefusal(error)) throw error;
  }
  // A batch tells only of its first failure. Those that were stored are now dropped as retries.
  const outcomes = await Promise.all(
    Array.from(texts, ([index, text]) =>
      client.publish(definition.topic, text).then(
        () => [],
        (error: unknown) => {
          if (isRefusal(error)) return [{ index, reason: error.message }];
          throw error;
        },
      ),
    ),
  );
  return outcomes.flat();
}

async function publishRejected(run: Run, record: SourceRecord, reason: string): Promise<void> {
  const { client, definition } = run;
  const topic = rejectsTopicOf(definition.topic);
  const short = (text: string) => toAttributeText(text.slice(0, ATTRIBUTE_LENGTH_MAX));
  const bytes = bytesOf(record);
  const parts = Math.max(1, Math.ceil(bytes.length / PART_BYTES));
  // Its own id may be what is wrong with it.
  const id = hash('sha256', record.id).slice(0, 32);
  const events = range(parts).map((part) => ({
    id: `${id}-${part + 1}`,
    source: sourceOf(definition),
    type: 'actormesh.connector.rejected',
    subject: short(record.id) || undefined,
    partitionkey: id,
    reason: short(reason),
    part: part + 1,
    parts,
    data: bytes.subarray(part * PART_BYTES, (part + 1) * PART_BYTES),
  }));
  for (const event of events) {
    await client.ready();
    await client.publish(topic, event);
  }
}
