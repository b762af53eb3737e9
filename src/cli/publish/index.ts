import type { Readable } from 'node:stream';
import { sum } from '../../lib/collections.js';
import { messageOf } from '../../lib/errors.js';
import { checkTopicName } from '../../model/names.js';
import { type ApiOptions, trafficApi } from '../api-client.js';
import { type OutputOptions, report } from '../output.js';
import { counted } from '../units.js';
import { BatchSender } from './batch-sender.js';
import { EventCounter } from './event-counter.js';
import { type EventOptions, type InputEvent, readEvents } from './events.js';
import { openInput } from './input.js';
import { InputError } from './input-error.js';

export interface PublishOptions extends ApiOptions, OutputOptions, EventOptions {
  readonly data?: string;
  readonly at?: string;
  readonly delay?: number;
}

export async function publish(
  topic: string,
  file: string | undefined,
  options: PublishOptions,
): Promise<void> {
  checkTopicName(topic);
  const api = trafficApi(options);
  const input = openInput(file, options.data);
  const explain = (error: unknown, outcome: string) => {
    const source = error instanceof InputError ? `${input.name}, ` : '';
    return new Error(`${source}${messageOf(error)} (${outcome})`, { cause: error });
  };

  const total =
    input.again &&
    (await check(input.chunks, options).catch((error: unknown) => {
      throw explain(error, 'nothing was published');
    }));

  const chunks = input.again?.() ?? input.chunks;
  const progress = new EventCounter('published', total);
  const destination = { topic, deliverAt: options.at, delayMs: options.delay };
  const sender = new BatchSender(api, destination, progress, () => chunks.destroy());
  const wrapped = await send(readEvents(chunks, options, total !== undefined), sender)
    .finally(() => progress.clear())
    .catch((error: unknown) => {
      throw explain(error, sender.describeOutcome());
    });

  const { duplicates, deliverAt } = sender;
  const totals = { topic, count: progress.events, wrapped, duplicates, deliverAt };
  const parts = [
    `published ${counted(totals.count, 'event')} to ${topic}`,
    deliverAt && `due at ${deliverAt}`,
    wrapped > 0 && `${wrapped} wrapped as data`,
    duplicates > 0 && `${duplicates} already stored`,
  ];
  await report(options, totals, [parts.filter(Boolean).join(', ')]);
}

/** Resolves to the number of events. */
async function check(chunks: Readable, options: EventOptions): Promise<number> {
  const progress = new EventCounter('checked');
  try {
    for await (const events of readEvents(chunks, options))
      progress.add(
        events.length,
        sum(events, ({ json }) => json.length),
      );
    return progress.events;
  } finally {
    progress.clear();
  }
}

/** Resolves to the number of wrapped objects. */
async function send(input: AsyncIterable<InputEvent[]>, sender: BatchSender): Promise<number> {
  let wrapped = 0;
  try {
    for await (const events of input) {
      wrapped += sum(events, ({ isWrapped }) => Number(isWrapped));
      await sender.add(events);
    }
    return wrapped;
  } finally {
    // All that came before a fault in the input is sent. A failure to send is the earlier fault.
    await sender.flush();
  }
}
