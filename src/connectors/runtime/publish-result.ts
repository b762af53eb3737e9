import { matchesTopic } from '../../model/names.js';
import type { SinkEntry } from '../sdk/entry.js';
import { Refused } from '../sdk/errors.js';
import type { Result } from '../sdk/plugin.js';
import { eventOf } from '../sdk/record.js';
import { isRefusal } from './publish-batch.js';
import { type ConnectorRun, sourceOf } from './run.js';

/** Publishes a sink's result for an entry, and replies with it if the entry is a request. */
export async function publishResult(
  run: ConnectorRun,
  entry: SinkEntry,
  topic: string | undefined,
  result: Result,
) {
  const { client, definition, pluginName } = run;
  const { attributes, delivery } = entry;
  if (topic !== undefined && matchesTopic(definition.topic, topic))
    throw new Error(
      `the sink would get its own results from ${topic}; choose another topic for them`,
    );
  const record = {
    ...result,
    id: `${delivery.topic}:${delivery.partition}:${delivery.offset}`,
    key: entry.key,
    extensions: {
      causeid: attributes.id,
      causesource: attributes.source,
      ...entry.trace,
      ...result.extensions,
    },
  };
  const event = eventOf(record, sourceOf(definition), `${pluginName}.result`);
  try {
    if (topic !== undefined) await client.publish(topic, event);
    if (typeof attributes.emcorrelationid === 'string')
      await client.reply(attributes.emcorrelationid, event);
  } catch (error) {
    throw isRefusal(error) ? new Refused(`the mesh refuses the result: ${error.message}`) : error;
  }
}
