import { randomUUID } from 'node:crypto';
import { parseSseStream } from '@a2a-js/sdk';
import { ignore } from '../../lib/async.js';
import { JsonTooManyError } from '../../lib/json/json-error.js';
import {
  parseExactlyIn,
  restoreNumbers,
  toJsonWithPlaceholders,
  withoutPlaceholders,
} from '../../lib/json/numbers.js';
import { isObject } from '../../lib/json/object.js';
import { VALUES_MAX } from '../../lib/json/scanner.js';
import { withBody } from '../../lib/response-body.js';
import { CONTENT_MEMBERS } from '../../model/agents/a2a.js';
import { mapParts } from '../../model/agents/map-parts.js';
import { MeshError } from '../../model/errors.js';

/** The SDK takes data that is null for no content at all, so it is given this in its place. */
const NULL_DATA = randomUUID();

/**
 * The SDK parses and writes JSON itself, with doubles. Through this `fetch` it sees placeholders,
 * and the server sees numbers.
 */
export function keepingNumbers(inner: typeof fetch): typeof fetch {
  return async (target, init = {}) => {
    const body = typeof init.body === 'string' ? withoutPlaceholders(init.body) : init.body;
    const response = await inner(target, { ...init, body });
    if (!response.ok || !response.body) return response;
    const isStream = response.headers.get('content-type')?.startsWith('text/event-stream');
    return withBody(response, isStream ? eventsOf(response) : marked(await response.text()));
  };
}

/** What the SDK has made of an answer, with the values that the server sent. */
export function restored(answer: unknown): unknown {
  return mapParts(restoreNumbers(answer), (part) =>
    part.data === NULL_DATA ? { ...part, data: null } : part,
  );
}

/** Not a generator as the body: cancelling that at its end throws outside of any call in Node 20. */
function eventsOf(response: Response): ReadableStream<Uint8Array> {
  const events = parseSseStream(response);
  return new ReadableStream({
    async pull(controller) {
      const { value: event } = await events.next();
      if (!event) {
        controller.close();
        return;
      }
      const lines = marked(event.data).replaceAll('\n', '\ndata: ');
      controller.enqueue(Buffer.from(`event: ${event.type}\ndata: ${lines}\n\n`));
    },
    cancel: () => void events.return().catch(ignore),
  });
}

/** An error, or what is not JSON, is left for the SDK to describe. */
function marked(text: string): string {
  try {
    const value = parseExactlyIn(text, CONTENT_MEMBERS, VALUES_MAX);
    if (!isObject(value) || value.error) return text;
    return toJsonWithPlaceholders(
      mapParts(value, (part) => (part.data === null ? { ...part, data: NULL_DATA } : part)),
    );
  } catch (error) {
    if (error instanceof SyntaxError) return text;
    throw error instanceof JsonTooManyError
      ? new MeshError('BODY_TOO_LARGE', error.message)
      : error;
  }
}
