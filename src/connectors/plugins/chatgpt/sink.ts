import OpenAI, { APIConnectionError, APIError } from 'openai';
import { fetchUntilAborted } from '../../../lib/fetch.js';
import { toAttributeText } from '../../../model/event/index.js';
import { BadSetting, Refused, type Result, type Sink, z } from '../../index.js';
import {
  isDenied,
  isMisdirected,
  pauseOf,
  targetOf,
  withDeadline,
  withRootCause,
} from '../common/web/request.js';
import { checkResultTopic } from '../common/web/result-topic.js';
import { fill } from '../common/web/template.js';
import type { SinkConfig } from './settings.js';

/** The statuses that blame what was sent. */
const REFUSALS = new Set([400, 413, 422]);
const HARMLESS_PROMPT = 'Reply with OK.';

/** The client takes on trust whatever comes with a 200, and "compatible" servers vary. */
const choice = z.object({
  message: z.object({ content: z.string().nullish(), refusal: z.string().nullish() }),
  finish_reason: z.string().nullish(),
});
const completion = z.object({ model: z.string().nullish(), choices: z.tuple([choice], choice) });

export const openChatSink: Sink<SinkConfig> = (config, context) => {
  const { model, system, maxTokens, resultTopic, timeoutMs } = config;
  checkResultTopic(resultTopic, context);
  const client = clientOf(config);
  const preamble = system === undefined ? [] : [{ role: 'system', content: system } as const];

  async function ask(content: string, headers?: Record<string, string>): Promise<unknown> {
    const messages = [...preamble, { role: 'user', content } as const];
    const body = { model, messages, max_completion_tokens: maxTokens };
    try {
      return await withDeadline(context.signal, timeoutMs, (signal) =>
        client.chat.completions.create(body, { headers, signal }),
      );
    } catch (error) {
      throw failureOf(error, config);
    }
  }

  /** Some servers answer 400 to a wrong key, model or limit too. That must dead-letter nothing. */
  async function checkSettings(): Promise<void> {
    await ask(HARMLESS_PROMPT).catch((error: unknown) => {
      if (!(error instanceof Refused)) throw error;
      throw new BadSetting(['apiKey', 'model', 'system', 'maxTokens'], error);
    });
  }

  return {
    concurrency: 4,
    async write(entry) {
      const answer = await ask(fill(config.prompt, entry), entry.trace).catch(
        async (error: unknown) => {
          if (error instanceof Refused) await checkSettings();
          throw error;
        },
      );
      await context.answer(entry, resultTopic, resultOf(answer));
    },
  };
};

function clientOf({ url, apiKey, timeoutMs }: SinkConfig): OpenAI {
  const target = targetOf(url, apiKey);
  return new OpenAI({
    baseURL: target.url.href,
    // What is left out is read from the worker's environment, and would go to whatever `url` is.
    apiKey: 'replaced by the header below',
    adminAPIKey: null,
    organization: null,
    project: null,
    defaultHeaders: { authorization: target.headers.authorization ?? null },
    fetch: fetchUntilAborted,
    fetchOptions: { redirect: 'manual' },
    maxRetries: 0,
    // Its own time-out stops at the headers, so it is left to `withDeadline`.
    timeout: 2 * timeoutMs,
    logLevel: 'off',
  });
}

function failureOf(error: unknown, { url, apiKey }: SinkConfig): unknown {
  if (error instanceof APIConnectionError) return withRootCause(error);
  if (!(error instanceof APIError)) return error;
  const { status, headers, code, message } = error as APIError;
  // An empty account gets 429 too, but no pause fixes it.
  if (status === undefined || headers === undefined || code === 'insufficient_quota') return error;
  if (isDenied(status))
    return new BadSetting(targetOf(url, apiKey).credential === 'url' ? 'url' : 'apiKey', error);
  if (isMisdirected(status)) return new BadSetting(['url', 'model'], error);
  return pauseOf(status, headers) ?? (REFUSALS.has(status) ? new Refused(message) : error);
}

function resultOf(answer: unknown): Result {
  const { data } = completion.safeParse(answer);
  if (!data) throw new BadSetting('url', 'its answer is not a chat completion');
  const [{ message, finish_reason: reason }] = data.choices;
  if (message.refusal) throw new Refused(`the model declined: ${message.refusal}`);
  if (reason === 'content_filter') throw new Refused('a content filter withheld the answer');
  const extensions = {
    model: data.model ? toAttributeText(data.model) : undefined,
    finishreason: reason ? toAttributeText(reason) : undefined,
  };
  return { type: 'chatgpt.answer', data: message.content ?? '', extensions };
}
