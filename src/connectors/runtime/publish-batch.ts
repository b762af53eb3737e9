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
  hasCode(error, 'INVALID_EVENT', 'BAD_EVENT', 'EVENT_TOO_LARGE') ||
  // What a topic's framing finds wrong with a record.
  (error instanceof Error && 'status' in error && error.status === 422);

export interface Sending {
  readonly bytes: number;
  /** Resolves once each record is in the topic, or has been set aside. */
  readonly refusals: Promise<Refusal[]>;
}

/** Hands the batch to the client before it returns, so batches keep the order of the calls. */
export function publishBatch(run: Run, batch: SourceBatch): Sending {
  const { client, definition, pluginName } = run;
  const source = sourceOf(definition);
  const refusals: Refusal[] = [];
  let bytes = 0;
  // All are made before any is sent, since the making can throw.
  const texts = batch.records.map((record, index) => {
    const { fault } = record;
    const text = fault === undefined ? eventOf(record, source, `${pluginName}.record`) : undefined;
    if (fault !== undefined) refusals.push({ index, reason: fault });
    bytes += (text ?? bytesOf(record)).length;
    return text;
  });
  const publish = (text: string, index: number) =>
    client.publish(definition.topic, text).catch((error: unknown) => {
      if (!isRefusal(error)) throw error;
      refusals.push({ index, reason: error.message });
    });
  const finish = async () => {
    await Promise.all(
      texts.flatMap((text, index) => (text === undefined ? [] : publish(text, index))),
    );
    refusals.sort((a, b) => a.index - b.index);
    const setAside = ({ index, reason }: Refusal) =>
      publishRejected(run, batch.records[index] as SourceRecord, reason);
    if (!batch.tellsSender) await Promise.all(refusals.map(setAside));
    return refusals;
  };
  return { bytes, refusals: finish() };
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
    reason: short(run.scrub(reason)),
    part: part + 1,
    parts,
    data: bytes.subarray(part * PART_BYTES, (part + 1) * PART_BYTES),
  }));
  await client.publishBatch(topic, events);
}
