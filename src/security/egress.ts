import dns from 'node:dns';
import http from 'node:http';
import https from 'node:https';
import { isIP, type LookupFunction } from 'node:net';
import { ignore } from '../lib/async.js';
import { messageOf } from '../lib/errors.js';
import { checkUrl, mayConnect, notPublic, type EgressPolicy } from './egress-policy.js';
import { exchange, type Exchange, type PostOutcome } from './exchange.js';

export { checkUrl, createEgressPolicy, type EgressPolicy } from './egress-policy.js';
export type { PostOutcome } from './exchange.js';

export interface PostRequest {
  readonly url: string;
  readonly headers: Record<string, string>;
  readonly body: Uint8Array;
  /** For everything from resolving the name to the answer, a retry included. */
  readonly timeoutMs: number;
  readonly signal?: AbortSignal;
  /** Asks for the start of the response's body in the outcome. */
  readonly readsAnswer?: boolean;
}

/** `timeout` closes idle connections, so that endpoints no longer in use hold no sockets. */
const AGENT_OPTIONS = { keepAlive: true, timeout: 30_000 };

const CLOSED = 'the client is closed';

/** Sends requests to URLs that users chose, only where the policy allows. Follows no redirects. */
export class EgressClient {
  readonly #policy: EgressPolicy;
  readonly #lookup: LookupFunction;
  readonly #httpAgent = new http.Agent(AGENT_OPTIONS);
  readonly #httpsAgent = new https.Agent(AGENT_OPTIONS);
  readonly #inFlight = new Set<http.ClientRequest>();
  #isClosed = false;

  constructor(policy: EgressPolicy, options: { lookup?: LookupFunction } = {}) {
    this.#policy = policy;
    this.#lookup = options.lookup ?? dns.lookup;
  }

  /** Never rejects: every failure is an outcome. */
  async post(request: PostRequest): Promise<PostOutcome> {
    const deadlineMs = performance.now() + request.timeoutMs;
    const first = await this.#send(request, 'pooled');
    if (!first.wasStale) return first.outcome;

    const timeoutMs = Math.max(deadlineMs - performance.now(), 0);
    const { outcome } = await this.#send({ ...request, timeoutMs }, 'new');
    // The first try may have arrived, so we can no longer say that the endpoint saw nothing.
    return outcome.kind === 'unreachable' ? first.outcome : outcome;
  }

  /** Ends the requests in flight and closes every connection. */
  close(): void {
    this.#isClosed = true;
    for (const request of this.#inFlight) request.destroy(new Error(CLOSED));
    this.#httpAgent.destroy();
    this.#httpsAgent.destroy();
  }

  async #send(request: PostRequest, connection: 'pooled' | 'new'): Promise<Exchange> {
    let outgoing: http.ClientRequest;
    try {
      outgoing = this.open(request, connection);
    } catch (error) {
      return { outcome: { kind: 'unreachable', reason: messageOf(error) }, wasStale: false };
    }
    this.#inFlight.add(outgoing);
    const result = await exchange(outgoing, request.body, request.timeoutMs, request.readsAnswer);
    this.#inFlight.delete(outgoing);
    return result;
  }

  /** A request that is yet to be sent. Throws if its URL alone is reason to refuse it. */
  open(
    request: Omit<PostRequest, 'timeoutMs'>,
    connection: 'pooled' | 'new',
    method = 'POST',
  ): http.ClientRequest {
    if (this.#isClosed) throw new Error(CLOSED);
    request.signal?.throwIfAborted();
    // Node skips the lookup for a literal address, so this is the only guard on those.
    const url = checkUrl(this.#policy, request.url);
    const isSecure = url.protocol === 'https:';
    const pool = isSecure ? this.#httpsAgent : this.#httpAgent;
    const outgoing = (isSecure ? https : http).request(url, {
      method,
      headers: { ...request.headers, 'content-length': request.body.length },
      agent: connection === 'pooled' ? pool : false,
      lookup: this.#guardedLookup(url),
      signal: request.signal,
    });
    // Node takes its listener off the socket as an answer ends. The error of an abort at that
    // moment would find none, and end the process.
    return outgoing.once('socket', (socket) => {
      if (!outgoing.reusedSocket) socket.on('error', ignore);
    });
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
