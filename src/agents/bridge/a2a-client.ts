import { type AgentCard, SendMessageRequest, StreamResponse, Task } from '@a2a-js/sdk';
import {
  type Client,
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
  RestTransportFactory,
} from '@a2a-js/sdk/client';
import { z } from 'zod';
import { messageOf } from '../../lib/errors.js';
import { copyWithPlaceholders } from '../../lib/json/numbers.js';
import { type Agent, CARD_BYTES_MAX } from '../../model/agents/agent.js';
import type { AgentEvent } from '../../model/agents/from-a2a.js';
import { withDataWrapped } from '../../model/agents/v03-data.js';
import { hasCode } from '../../model/errors.js';
import type { EgressClient } from '../../security/egress.js';
import { guardedFetch, Unreachable } from '../../security/guarded-fetch.js';
import { keepingNumbers, restored } from './exact-fetch.js';

// All that needs the SDK, which is loaded with this file when the first agent has a URL.

/** For all but a send, which may take as long as its task. */
const REQUEST_MS = 10_000;
const FETCHED_CARD_BYTES_MAX = 1024 * 1024;
/** A task of the largest size, streamed in small pieces, fits. */
const ANSWER_BYTES_MAX = 32 * 1024 * 1024;
const CARD_PATHS = ['/.well-known/agent-card.json', '/.well-known/agent.json'];
const legacyCompat = { enabled: true };

const texts = z.array(z.string()).optional();
const skill = z.object({
  ...{ id: z.string(), name: z.string().optional(), description: z.string().optional() },
  ...{ tags: texts, examples: texts, inputModes: texts, outputModes: texts },
});
/** What is taken over into our card. A field that is malformed is left out. */
const description = z.object({
  description: z.string().optional().catch(undefined),
  version: z.string().optional().catch(undefined),
  skills: z.array(skill).optional().catch(undefined),
  defaultInputModes: texts.catch(undefined),
  defaultOutputModes: texts.catch(undefined),
});

export interface ServerEndpoint {
  readonly egress: EgressClient;
  readonly url: string;
  readonly headers: Agent['options']['headers'];
}

/** An A2A server whose card has been read. What goes in and comes out is A2A 1.0's wire JSON. */
export class A2aClient {
  /** The JSON text of what its card says of it. */
  readonly described: string;
  readonly #client: Client;

  private constructor(client: Client, card: unknown) {
    const described = JSON.stringify(description.parse(card));
    this.described = Buffer.byteLength(described) > CARD_BYTES_MAX ? '{}' : described;
    this.#client = client;
  }

  /** Looks for the card under the URL's path, and then at its origin. */
  static async discover(endpoint: ServerEndpoint, stop: AbortSignal): Promise<A2aClient> {
    const options = {
      fetchImpl: keepingNumbers(fetchFor(endpoint, ANSWER_BYTES_MAX)),
      legacyCompat,
    };
    const factory = new ClientFactory({
      // eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- the SDK declares these plain options as classes
      transports: [new JsonRpcTransportFactory(options), new RestTransportFactory(options)],
      cardResolver: new DefaultAgentCardResolver(options),
    });
    const fetchCard = fetchFor(endpoint, FETCHED_CARD_BYTES_MAX);
    let problem: string | undefined;
    for (const url of cardUrlsOf(endpoint.url)) {
      try {
        const card = await withTimeout(stop, async (signal) => {
          const response = await fetchCard(url, { headers: { 'a2a-version': '1.0' }, signal });
          const text = await response.text();
          // The card at the origin may be another agent's, so a passing fault must not lead there.
          if (response.status >= 500) throw new Unreachable(`it answered ${response.status}`, true);
          return response.ok ? parseCard(text) : undefined;
        });
        if (card) return new A2aClient(await factory.createFromAgentCard(card), card);
      } catch (error) {
        if (error instanceof Unreachable) throw error;
        problem ??= messageOf(error);
      }
    }
    throw new Error(problem ?? 'it has no agent card under its path or at its origin');
  }

  /** The card may be served by another host than the calls. Even a refusal shows that it is there. */
  async checkReachable(stop: AbortSignal): Promise<void> {
    await this.read('actormesh-probe', stop).catch((error: unknown) => {
      if (error instanceof Unreachable) throw error;
    });
  }

  /** If the card offers no streaming, the one event is the answer to a blocking send. */
  async *send(request: object, signal: AbortSignal): AsyncIterable<AgentEvent> {
    const isV03 = this.#client.protocolVersion.startsWith('0.');
    const given = copyWithPlaceholders(isV03 ? withDataWrapped(request) : request);
    const params = SendMessageRequest.fromJSON(given);
    // The SDK takes data that is null for no content at all.
    for (const part of params.message?.parts ?? []) part.content ??= { $case: 'data', value: null };
    for await (const event of this.#client.sendMessageStream(params, { signal }))
      yield restored(StreamResponse.toJSON(event)) as AgentEvent;
  }

  async read(id: string, stop: AbortSignal): Promise<AgentEvent> {
    const task = await withTimeout(stop, (signal) =>
      this.#client.getTask({ id, tenant: '', historyLength: 0 }, { signal }),
    );
    return restored({ task: Task.toJSON(task) }) as AgentEvent;
  }

  async cancel(id: string, stop: AbortSignal): Promise<void> {
    await withTimeout(stop, (signal) =>
      this.#client.cancelTask({ id, tenant: '', metadata: undefined }, { signal }),
    );
  }
}

function parseCard(text: string): AgentCard {
  try {
    return JSON.parse(text) as AgentCard;
  } catch {
    throw new Error('its agent card is not JSON');
  }
}

function cardUrlsOf(registered: string): string[] {
  const { origin, pathname, search } = new URL(registered);
  if (pathname.endsWith('.json')) return [registered];
  const bases = new Set([pathname.replace(/\/$/, ''), '']);
  return [...bases].flatMap((base) => CARD_PATHS.map((path) => origin + base + path + search));
}

async function withTimeout<T>(
  stop: AbortSignal,
  ask: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  stop.throwIfAborted();
  const own = new AbortController();
  const abort = () => own.abort();
  const timer = setTimeout(abort, REQUEST_MS);
  stop.addEventListener('abort', abort);
  try {
    return await ask(own.signal);
  } finally {
    clearTimeout(timer);
    stop.removeEventListener('abort', abort);
  }
}

/** The SDK gives it a URL as text, a body as text, and the signal that it was given. */
function fetchFor({ egress, url: registered, headers: own }: ServerEndpoint, bytesMax: number) {
  const { origin } = new URL(registered);
  return async (target: string | URL | Request, init: RequestInit = {}): Promise<Response> => {
    const url = target as string;
    const headers = new Headers(URL.canParse(url) && new URL(url).origin === origin ? own : {});
    for (const [name, value] of new Headers(init.headers)) headers.set(name, value);
    const { body, signal } = init as { body?: string; signal: AbortSignal };
    const request = { url, method: init.method ?? 'GET', headers, body, bytesMax, signal };
    const response = await guardedFetch(egress, request).catch((error: unknown) => {
      throw hasCode(error, 'EGRESS_REFUSED') ? new Unreachable(error.message, false) : error;
    });
    const failure = failureOf(response.status);
    if (!failure) return response;
    await response.body?.cancel();
    throw failure;
  };
}

/** The SDK would pass on the body of these, which may repeat a credential. */
function failureOf(status: number): Error | undefined {
  const said = `it answered ${status}`;
  if (status === 429 || status === 503) return new Unreachable(said, false);
  if (status === 502 || status === 504) return new Unreachable(said, true);
  if (status === 401 || status === 403) return new Error(`${said}; check mesh.headers`);
  return status >= 300 && status < 400 ? new Error(`${said}; no redirect is followed`) : undefined;
}
