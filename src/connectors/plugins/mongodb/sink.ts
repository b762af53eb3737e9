import { type AnyBulkWriteOperation, type Collection, MongoBulkWriteError } from 'mongodb';
import type { Refusal, Sink } from '../../index.js';
import { planWrites } from '../common/database.js';
import { blamed, openCollection } from './client.js';
import { operationOf } from './operations.js';
import type { SinkConfig } from './settings.js';

/** The server's codes for what is wrong with one document. */
const REFUSAL_CODES = new Set(
  Object.values({
    ...{ BadValue: 2, TypeMismatch: 14, Overflow: 15, DollarPrefixedFieldName: 52 },
    ...{ InvalidIdField: 53, NotSingleValueField: 54, InvalidDBRef: 55, EmptyFieldName: 56 },
    ...{ DottedFieldName: 57, ShardKeyNotFound: 61, ImmutableField: 66 },
    ...{ DocumentValidationFailure: 121, CannotIndexParallelArrays: 171 },
    ...{ BSONObjectTooLarge: 10_334, DuplicateKey: 11_000, CannotExtractGeoKeys: 16_755 },
    // The server has no names for these, which come from 2d, hashed and text indexes.
    ...{ pointOutOfBounds: 13_027, pointTooShort: 13_068, notAPoint: 16_804, hashedArray: 16_766 },
    ...{ languageNotText: 17_261, unknownLanguage: 17_262 },
  }),
);

/** A write that a failover could undo is not yet to be acked. */
const WRITE = { ordered: true, writeConcern: { w: 'majority', wtimeoutMS: 30_000 } } as const;

interface IndexedOperation {
  readonly index: number;
  readonly operation: AnyBulkWriteOperation;
}

export const openCollectionSink: Sink<SinkConfig> = async (config, { signal }) => {
  const { collection, close } = await openCollection(config, signal);
  return {
    async writeBatch(entries) {
      const { writes, refusals } = planWrites(entries, (entry, index) => [
        { index, operation: operationOf(entry, config.key) },
      ]);
      try {
        return [...refusals, ...(await writeInOrder(collection, writes))];
      } catch (error) {
        throw blamed(config, error);
      }
    },
    close,
  };
};

/** The server stops at a write that it refuses, so those behind it are sent again. */
async function writeInOrder(
  collection: Collection,
  writes: IndexedOperation[],
): Promise<Refusal[]> {
  const refusals: Refusal[] = [];
  let rest = writes;
  while (rest.length > 0) {
    try {
      await collection.bulkWrite(
        rest.map(({ operation }) => operation),
        WRITE,
      );
      break;
    } catch (error) {
      if (!(error instanceof MongoBulkWriteError) || error.result.getWriteConcernError())
        throw error;
      const [failed] = error.result.getWriteErrors();
      const write = failed && rest[failed.index];
      if (!write || !REFUSAL_CODES.has(failed.code)) throw error;
      refusals.push({ index: write.index, reason: error.message });
      rest = rest.slice(failed.index + 1);
    }
  }
  return refusals;
}
