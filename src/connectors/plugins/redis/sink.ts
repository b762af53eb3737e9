import type { Sink } from '../../index.js';
import { openConnection } from './connection.js';
import { EVENT_FIELD } from './entry.js';
import type { SinkConfig } from './settings.js';

export const openStreamSink: Sink<SinkConfig> = async (config, { signal }) => {
  const { stream, maxLength } = config;
  const trimming = maxLength === undefined ? [] : ['MAXLEN', '~', maxLength];
  const connection = await openConnection(config, signal);
  return {
    // In a transaction, so that a server which runs out of memory leaves no gap in a batch.
    writeBatch: (entries) =>
      connection.run(async (redis) => {
        const transaction = redis.multi();
        for (const { text, trace } of entries)
          transaction.xadd(
            stream,
            ...trimming,
            '*',
            EVENT_FIELD,
            text,
            ...Object.entries(trace).flat(),
          );
        const results = await transaction.exec().catch(throwFirstCause);
        if (!results) throw new Error('Redis discarded the transaction');
        for (const [error] of results) if (error) throw error;
        return [];
      }),
    close: () => connection.close(),
  };
};

/** EXECABORT says only that there were errors. */
function throwFirstCause(error: Error & { previousErrors?: Error[] }): never {
  throw error.previousErrors?.[0] ?? error;
}
