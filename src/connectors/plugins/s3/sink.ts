import { randomBytes } from 'node:crypto';
import { promisify } from 'node:util';
import { gzip } from 'node:zlib';
import type { Sink } from '../../index.js';
import { S3Bucket } from './bucket.js';
import type { SinkConfig } from './settings.js';

/** Each object is a request that is paid for. */
const LINGER_MS = 1000;

export const openBucketSink: Sink<SinkConfig> = (config, { signal }) => {
  const bucket = new S3Bucket(config, signal);
  let timeMs = 0;
  return {
    lingerMs: LINGER_MS,
    async writeBatch(entries) {
      timeMs = Math.max(timeMs + 1, Date.now());
      const key = (config.prefix ?? '') + nameAt(timeMs);
      const lines = Buffer.from(entries.map(({ text }) => `${text}\n`).join(''));
      if (config.gzip)
        await bucket.put(`${key}.gz`, await promisify(gzip)(lines), 'application/gzip');
      else await bucket.put(key, lines, 'application/x-ndjson');
      return [];
    },
    close: () => bucket.close(),
  };
};

/** Names sort by time, hold nothing of any event, and cannot clash with another writer's. */
function nameAt(timeMs: number): string {
  const time = new Date(timeMs).toISOString().replace(/[-T]/g, '/').replace(/[:.Z]/g, '');
  return `${time}-${randomBytes(8).toString('hex')}.jsonl`;
}
