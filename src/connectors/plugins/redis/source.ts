import type { Redis } from 'ioredis';
import { sum } from '../../../lib/collections.js';
import { type Source, z } from '../../index.js';
import { BATCH_BYTES_MAX, BATCH_RECORDS_MAX } from '../common/batch-size.js';
import { openConnection } from './connection.js';
import { type StreamEntry, recordOf } from './entry.js';
import type { SourceConfig } from './settings.js';

const BEGINNING = '0-0';
/** Well within a command's time-out. */
const BLOCK_MS = 5000;

const storedPosition = z.object({ stream: z.string(), lastId: z.string() });

/** It reads by id and joins no group, so the stream's other readers do not notice. */
export const readStream: Source<SourceConfig> = async function* (config, context) {
  const { position, signal, warn } = context;
  const { stream } = config;
  const connection = await openConnection(config, signal);
  try {
    const stored = position === undefined ? undefined : storedPosition.parse(JSON.parse(position));
    const [newest] = await connection.run((redis) => redis.xrevrange(stream, '+', '-', 'COUNT', 1));
    const startId = config.from === 'latest' && newest ? newest[0] : BEGINNING;
    let lastId = stored?.stream === stream ? stored.lastId : startId;
    const batchOf = (entries: StreamEntry[]) => ({
      records: entries.map((entry) => recordOf(entry, config)),
      position: JSON.stringify({ stream, lastId }),
    });
    yield batchOf([]);

    for (let count = 1; !signal.aborted;) {
      const entries = await connection.run((redis) => entriesAfter(redis, stream, lastId, count));
      const last = entries.at(-1);
      if (!last) {
        if (!(await connection.run((redis) => isRecreated(redis, stream, lastId)))) continue;
        warn(`${stream} is another stream now, and is read from its beginning`);
        lastId = BEGINNING;
        yield batchOf([]);
        continue;
      }
      if (await connection.run((redis) => isTrimmedPast(redis, stream, lastId)))
        warn(`${stream} was trimmed past ${lastId}, so unread entries may be lost`);
      lastId = last[0].toString();
      yield batchOf(entries);
      count = nextCount(count, entries);
    }
  } finally {
    connection.close();
  }
};

async function entriesAfter(redis: Redis, stream: string, id: string, count: number) {
  const streams = await redis.xreadBuffer('COUNT', count, 'BLOCK', BLOCK_MS, 'STREAMS', stream, id);
  return streams?.[0]?.[1] ?? [];
}

/** Ids have gaps, so whether anything unread went with it cannot be told. */
async function isTrimmedPast(redis: Redis, stream: string, id: string): Promise<boolean> {
  return id !== BEGINNING && (await redis.xrangeBuffer(stream, '-', id, 'COUNT', 1)).length === 0;
}

/** A stream's last id never goes down, even if its entry is deleted. */
async function isRecreated(redis: Redis, stream: string, id: string): Promise<boolean> {
  const [newest] = await redis.xrevrange(stream, '+', '-', 'COUNT', 1);
  if (!newest || !isBefore(newest[0], id)) return false;
  const info = (await redis.xinfo('STREAM', stream)) as unknown[];
  return isBefore(String(info[info.indexOf('last-generated-id') + 1]), id);
}

function isBefore(one: string, other: string): boolean {
  const numberOf = (id: string) =>
    id.split('-').reduce((all, part) => (all << 64n) + BigInt(part), 0n);
  return numberOf(one) < numberOf(other);
}

/** Redis limits a page only by count, so each count follows from the size of the page before. */
function nextCount(count: number, entries: readonly StreamEntry[]): number {
  const bytes = sum(entries, ([, items]) => sum(items, ({ length }) => length));
  return Math.min(
    BATCH_RECORDS_MAX,
    2 * count,
    Math.ceil((entries.length * BATCH_BYTES_MAX) / bytes),
  );
}
