import { parseSseStream } from '@a2a-js/sdk';
import { CONTENT_MEMBERS } from '../../../model/agents/a2a.js';
import { ignore } from '../../../model/async.js';
import {
  parseExactlyIn,
  toJsonWithPlaceholders,
  withoutPlaceholders,
} from '../../../model/json/numbers.js';
import { VALUES_MAX } from '../../../model/json/scanner.js';
import { withBody } from '../../../model/responses.js';
import { isObject } from '../../../model/validate.js';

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
    return isObject(value) && !value.error ? toJsonWithPlaceholders(value) : text;
  } catch (error) {
    if (error instanceof SyntaxError) return text;
    throw error;
  }
}
