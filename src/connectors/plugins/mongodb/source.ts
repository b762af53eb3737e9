import { stringify } from 'lossless-json';
import { type ChangeStream, type Db, type Document, Timestamp } from 'mongodb';
import { BadSetting, type Source, type SourceRecord } from '../../index.js';
import { BATCH_BYTES_MAX, BATCH_RECORDS_MAX } from '../common/batch-size.js';
import { blamed, codeOf, openCollection } from './client.js';
import type { SourceConfig } from './settings.js';
import { fromBson } from './values.js';

/** The driver does not say whether it has more at hand, so a batch ends after this long. */
const LINGER_MS = 100;

const HISTORY_LOST = 286;

const WATCH = {
  // Not `updateLookup`, whose document is that of now, and so differs each time it is read.
  fullDocument: 'whenAvailable',
  batchSize: BATCH_RECORDS_MAX,
  maxAwaitTimeMS: LINGER_MS,
  promoteValues: false,
  bsonRegExp: true,
  // One bad string would stop the stream for good.
  enableUtf8Validation: false,
};

/** A resume token, or until there is one, a time in the oplog. */
type ResumePoint = { readonly token: unknown } | { readonly time: { t: number; i: number } };

interface ChangeEvent {
  readonly _id: { readonly _data: string };
  readonly operationType: string;
  readonly wallTime?: Date;
  readonly documentKey?: Document;
  readonly fullDocument?: Document | null;
  readonly updateDescription?: Document;
}

export const watchCollection: Source<SourceConfig> = async function* (config, context) {
  const { database, collection, close } = await openCollection(config, context.signal);
  let stream: ChangeStream<Document, ChangeEvent> | undefined;
  try {
    let position = context.position ?? JSON.stringify(await now(database));
    yield { records: [], position };

    while (!context.signal.aborted) {
      stream ??= collection.watch([], {
        ...WATCH,
        ...startOf(JSON.parse(position) as ResumePoint),
      });
      const changes = await nextBatch(stream);
      const last = changes.at(-1);
      // The token moves on while the collection is quiet, and so stays within the oplog.
      const token: unknown = last?._id ?? stream.resumeToken;
      if (last?.operationType === 'invalidate') {
        await stream.close();
        stream = undefined;
      }
      if (!token || JSON.stringify({ token }) === position) continue;
      position = JSON.stringify({ token });
      yield { records: changes.flatMap((change) => recordsOf(config, change)), position };
    }
  } catch (cause) {
    if (codeOf(cause) !== HISTORY_LOST) throw blamed(config, cause);
    throw new Error(
      'the oplog no longer has the position, so changes are lost; a connector with a new id starts from now',
      { cause },
    );
  } finally {
    await close();
  }
};

async function now(database: Db): Promise<ResumePoint> {
  const { operationTime } = await database.command({ ping: 1 });
  if (!(operationTime instanceof Timestamp))
    throw new BadSetting('url', 'only a replica set or a sharded cluster has change streams');
  // That time is the last write's, and a stream includes the time that it starts at.
  return { time: { t: operationTime.t, i: operationTime.i + 1 } };
}

function startOf(position: ResumePoint) {
  // Unlike `resumeAfter`, it can pass the dropping of the collection.
  if ('token' in position) return { startAfter: position.token };
  return { startAtOperationTime: new Timestamp(position.time) };
}

async function nextBatch(stream: ChangeStream<Document, ChangeEvent>): Promise<ChangeEvent[]> {
  const changes: ChangeEvent[] = [];
  const endMs = performance.now() + LINGER_MS;
  let bytes = 0;
  do {
    const change = await stream.tryNext();
    if (!change) break;
    changes.push(change);
    if (change.operationType === 'invalidate') break;
    // `calculateObjectSize` throws at a field that is named `_bsontype`.
    bytes += JSON.stringify(change).length;
  } while (
    changes.length < BATCH_RECORDS_MAX &&
    bytes < BATCH_BYTES_MAX &&
    performance.now() < endMs
  );
  return changes;
}

function recordsOf({ database, collection }: SourceConfig, change: ChangeEvent): SourceRecord[] {
  const { _id, operationType, wallTime, documentKey, fullDocument, updateDescription } = change;
  // It only ends the stream, after the drop or the rename that has an event of its own.
  if (operationType === 'invalidate') return [];
  const key = fromBson(documentKey);
  const document = fromBson(fullDocument ?? undefined);
  return [
    {
      id: _id._data,
      key: stringify(key),
      type: `mongodb.${operationType}`,
      subject: `${database}.${collection}`,
      time: wallTime?.toISOString(),
      data: { database, collection, key, document, update: fromBson(updateDescription) },
    },
  ];
}
