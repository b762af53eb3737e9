import { sleep, systemClock } from '../../../lib/clock.js';
import type { Source, SourceBatch, SourceRecord } from '../../index.js';
import { BATCH_BYTES_MAX, BATCH_RECORDS_MAX } from '../common/batch-size.js';
import { S3Bucket, type ListedObject } from './bucket.js';
import { recordsOf } from './object.js';
import { BucketProgress } from './progress.js';
import type { SourceConfig } from './settings.js';

export const readBucket: Source<SourceConfig> = async function* (config, context) {
  const { position, signal } = context;
  const bucket = new S3Bucket(config, signal);
  const progress = new BucketProgress(config, position);
  const listing = { [Symbol.asyncIterator]: () => bucket.list(config.prefix, progress.startAfter) };

  /** `waiting` is the number of objects after this one. */
  async function* batchesOf(object: ListedObject, waiting: number): AsyncGenerator<SourceBatch> {
    let records: SourceRecord[] = [];
    let start = progress.offsetIn(object);
    let end = start;
    for await (const next of recordsOf(bucket, object, start, config.format)) {
      // Only once more follows, so that a position inside an object is never at its end.
      if (records.length === BATCH_RECORDS_MAX || end - start >= BATCH_BYTES_MAX) {
        progress.advance(object, end);
        yield { records, position: progress.position, lag: waiting + 1 };
        [records, start] = [[], end];
      }
      records.push(next.record);
      end = next.end;
    }
    progress.finish(object);
    yield { records, position: progress.position, lag: waiting };
  }

  try {
    while (!signal.aborted) {
      const listedAtMs = Date.now();
      const before = progress.position;
      const { unread, count, uncertain } = await progress.findUnread(listing);
      if (uncertain > 0)
        context.warn(
          `old objects were added or deleted, and ${uncertain} from the same time are read again to miss none`,
        );
      const { position: after } = progress;
      yield { records: [], lag: count, position: after === before ? undefined : after };
      let finished = 0;
      for (const object of unread) {
        if (!progress.hasRoomFor(object, listedAtMs)) break;
        yield* batchesOf(object, count - ++finished);
      }
      const hasMore = finished === unread.length && finished < count;
      if (!hasMore) await sleep(systemClock, config.pollMs, signal);
    }
  } finally {
    bucket.close();
  }
};
