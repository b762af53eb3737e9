import { retryDelayMs } from '../client/retry.js';
import { sleep, systemClock } from '../lib/clock.js';
import { type ApiRequest, type ApiClient, ApiError } from './api-client.js';
import { notice } from './terminal.js';

/** One server-sent event. */
type SseMessage = Partial<Record<'event' | 'id' | 'data', string>>;

/** A stream's messages. Once it has an event id, it resumes from there whenever the connection ends. */
export async function* followStream(
  api: ApiClient,
  path: string,
  query: ApiRequest['query'],
  lastEventId?: string,
): AsyncGenerator<SseMessage[], never> {
  for (let failures = 0; ;) {
    let cause = 'the server ended the stream';
    try {
      const texts = api.stream(path, { query: { ...query, lastEventId } });
      for await (const messages of parseMessages(texts)) {
        if (failures > 0) notice('reconnected');
        failures = 0;
        lastEventId = messages.findLast(({ id }) => id)?.id ?? lastEventId;
        yield messages;
      }
    } catch (error) {
      if (!(error instanceof ApiError && error.isTransient && lastEventId)) throw error;
      cause = error.message;
    }
    if (++failures === 1) notice(`${cause}; reconnecting`);
    await sleep(systemClock, retryDelayMs(systemClock, failures));
  }
}

/**
 * The messages that each piece of text completes. The server ends lines with a line feed only.
 * Not eventsource-parser 3, which drops the id of a message without data: that is how a quiet tail
 * learns its position, and without it the events published during a reconnect would be missed.
 */
export async function* parseMessages(texts: AsyncIterable<string>): AsyncGenerator<SseMessage[]> {
  let rest = '';
  for await (const text of texts) {
    const blocks = (rest + text).split('\n\n');
    rest = blocks.pop() ?? '';
    yield blocks.map((block) => Object.fromEntries(block.split('\n').map(parseField)));
  }
}

function parseField(line: string): [name: string, value: string] {
  const colon = line.indexOf(': ');
  return [line.slice(0, colon), line.slice(colon + 2)];
}
