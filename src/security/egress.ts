import dns from 'node:dns';
import { validateHeaderValue } from 'node:http';
import { isIP, type LookupFunction } from 'node:net';
import { messageOf } from '../lib/errors.js';
import { parseRetryAfter } from '../lib/retry-after.js';
import { checkUrl, mayConnect, notPublic, type EgressPolicy } from './egress-policy.js';
import {
  HttpConnection,
  type EgressRequest,
  type EgressResponse,
  IDLE_MS,
  NoResponse,
} from './http-connection.js';

export { checkUrl, createEgressPolicy, type EgressPolicy } from './egress-policy.js';

export interface PostRequest extends Pick<EgressRequest, 'url' | 'headers' | 'signal'> {
  readonly body: Uint8Array;
  /** For everything from resolving the name to the answer, a retry included. */
  readonly timeoutMs: number;
  /** Asks for the start of the response's body in the outcome. */
  readonly readsAnswer?: boolean;
}

export type PostOutcome =
  | { kind: 'answered'; status: number; retryAfterMs: number | undefined; answer?: string }
  /** No connection was established, so the endpoint never saw the request. */
  | { kind: 'unreachable'; reason: string }
  /** The endpoint gave no answer, but may have acted on the request. */
  | { kind: 'broken'; reason: string };

/** A response body is read mostly to keep the connection. Past either limit, that is dropped. */
const DRAIN_BYTES_MAX = 64 * 1024;
const DRAIN_MS_MAX = 1000;
/** They say where a request goes and where it ends, which is not for a user to choose. */
const OWN_HEADERS =
  /^(?:host|connection|keep-alive|upgrade|expect|content-length|transfer-encoding)$/;
const CLOSED = 'the client is closed';

/**
 * Sends requests to URLs that users chose, only where the policy allows. Follows no redirects.
 * It pools connections itself, since undici's `Agent` never forgets an origin.
 */
export class EgressClient {
  readonly #policy: EgressPolicy;
  readonly #lookup: LookupFunction;
  readonly #connections = new Set<HttpConnection>();
  /** By origin, the one that has been idle longest first. */
  readonly #idle = new Map<string, { connection: HttpConnection; timer: NodeJS.Timeout }[]>();
  #isClosed = false;

  constructor(policy: EgressPolicy, options: { lookup?: LookupFunction } = {}) {
    this.#policy = policy;
    this.#lookup = options.lookup ?? dns.lookup;
  }

  /** Never rejects: every failure is an outcome. */
  async post(request: PostRequest): Promise<PostOutcome> {
    let response: EgressResponse;
    try {
      response = await this.request({ ...request, method: 'POST' });
    } catch (error) {
      const wasSent = error instanceof NoResponse && error.socket !== 'none';
      return { kind: wasSent ? 'broken' : 'unreachable', reason: messageOf(error) };
    }
    const { status, header, body } = response;
    const retryAfterMs = parseRetryAfter(header('retry-after'), Date.now());
    const head = { kind: 'answered', status, retryAfterMs } as const;
    const timer = request.readsAnswer ? undefined : setTimeout(() => body.destroy(), DRAIN_MS_MAX);
    try {
      const start = await readStart(body);
      return request.readsAnswer ? { ...head, answer: start.toString() } : head;
    } catch (error) {
      // Where the body holds the outcome, a response that breaks off is no answer.
      return request.readsAnswer ? { kind: 'broken', reason: messageOf(error) } : head;
    } finally {
      clearTimeout(timer);
    }
  }

  /** Rejects with `NoResponse`, unless the request is refused before any attempt to connect. */
  async request(request: EgressRequest): Promise<EgressResponse> {
    const startMs = performance.now();
    try {
      return await this.#send(request, 'pooled');
    } catch (first) {
      if (!isStale(first)) throw first;
      const spentMs = performance.now() - startMs;
      const timeoutMs = request.timeoutMs && Math.max(request.timeoutMs - spentMs, 0);
      return this.#send({ ...request, timeoutMs }, 'new').catch((second: unknown) => {
        // The first try may have arrived, so we can no longer say that the server saw nothing.
        throw second instanceof NoResponse && second.socket !== 'none' ? second : first;
      });
    }
  }

  /** Ends the requests in flight and closes every connection. */
  close(): void {
    this.#isClosed = true;
    for (const connection of this.#connections) connection.close(new Error(CLOSED));
  }

  async #send(request: EgressRequest, which: 'pooled' | 'new'): Promise<EgressResponse> {
    if (this.#isClosed) throw new Error(CLOSED);
    request.signal?.throwIfAborted();
    // Node skips the lookup for a literal address, so this is the only guard on those.
    const url = checkUrl(this.#policy, request.url);
    const headers = headersToSend(request.headers);
    const connection =
      (which === 'pooled' ? this.#takeIdle(url.origin, 'pop') : undefined) ??
      new HttpConnection(url.origin, this.#guardedLookup(url));
    this.#connections.add(connection);
    return connection.send(url, { ...request, headers }, (isOpen) => {
      if (isOpen) this.#keepIdle(url.origin, connection);
      else this.#connections.delete(connection);
    });
  }

  #keepIdle(origin: string, connection: HttpConnection): void {
    const timer = setTimeout(() => {
      this.#takeIdle(origin, 'shift');
      this.#connections.delete(connection);
      connection.close();
    }, IDLE_MS).unref();
    const idle = this.#idle.get(origin) ?? [];
    idle.push({ connection, timer });
    this.#idle.set(origin, idle);
  }

  #takeIdle(origin: string, end: 'pop' | 'shift'): HttpConnection | undefined {
    const idle = this.#idle.get(origin);
    const taken = idle?.[end]();
    if (idle?.length === 0) this.#idle.delete(origin);
    clearTimeout(taken?.timer);
    return taken?.connection;
  }

  /** The socket connects to the very addresses judged here, which defeats DNS rebinding. */
  #guardedLookup(url: URL): LookupFunction {
    return (hostname, options, callback) => {
      this.#lookup(hostname, { ...options, all: true }, (error, found) => {
        if (error) {
          callback(error, []);
          return;
        }
        const all = typeof found === 'string' ? [{ address: found, family: isIP(found) }] : found;
        const allowed = all.filter(({ address }) => mayConnect(this.#policy, url, address));
        if (!allowed[0]) callback(notPublic(url), []);
        else if (options.all) callback(null, allowed);
        else callback(null, allowed[0].address, allowed[0].family);
      });
    };
  }
}

/** A kept-alive connection was reset, most likely because the server had closed it as idle. */
function isStale(error: unknown): boolean {
  if (!(error instanceof NoResponse) || error.socket !== 'reused') return false;
  return error.cause.code === 'ECONNRESET' || error.cause.code === 'EPIPE';
}

/** Of two names that differ only in case, the later wins. undici would send both. */
function headersToSend(headers: EgressRequest['headers']): Record<string, string> {
  const byName = new Map<string, [string, string]>();
  for (const [name, value] of Object.entries(headers)) {
    validateHeaderValue(name, value);
    const key = name.toLowerCase();
    if (!OWN_HEADERS.test(key)) byName.set(key, [name, value]);
  }
  return Object.fromEntries(byName.values());
}

async function readStart(body: AsyncIterable<Buffer>): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of body) {
    chunks.push(chunk);
    if ((bytes += chunk.length) > DRAIN_BYTES_MAX) break;
  }
  return Buffer.concat(chunks);
}
