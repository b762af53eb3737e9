import type { ClientRequest } from 'node:http';
import { parseRetryAfter } from '../lib/retry-after.js';

export type PostOutcome =
  | { kind: 'answered'; status: number; retryAfterMs: number | undefined; answer?: string }
  /** No connection was established, so the endpoint never saw the request. */
  | { kind: 'unreachable'; reason: string }
  /** The endpoint gave no answer, but may have acted on the request. */
  | { kind: 'broken'; reason: string };

export interface Exchange {
  readonly outcome: PostOutcome;
  /** A kept-alive connection was reset, most likely because the endpoint had closed it as idle. */
  readonly wasStale: boolean;
}

/** A response body is read mostly to keep the connection. Past either limit, that is dropped. */
const DRAIN_BYTES_MAX = 64 * 1024;
const DRAIN_MS_MAX = 1000;

/** Sends the body, and resolves once the request has let go of its connection. */
export function exchange(
  request: ClientRequest,
  body: Uint8Array,
  timeoutMs: number,
  readsAnswer = false,
): Promise<Exchange> {
  let isConnected = false;
  let answer: PostOutcome | undefined;
  let failure: NodeJS.ErrnoException | undefined;
  let drainTimer: NodeJS.Timeout | undefined;
  const deadlineTimer = setTimeout(() => request.destroy(new Error('timed out')), timeoutMs);

  request.once('socket', (socket) => {
    const established = request.protocol === 'https:' ? 'secureConnect' : 'connect';
    if (request.reusedSocket) isConnected = true;
    else socket.once(established, () => (isConnected = true));
  });
  request.on('error', (error) => (failure ??= error));
  request.once('response', (response) => {
    const retryAfterMs = parseRetryAfter(response.headers['retry-after'], Date.now());
    const head = { kind: 'answered', status: response.statusCode ?? 0, retryAfterMs } as const;
    // Where the body holds the verdict, a response that breaks off is no answer.
    if (!readsAnswer) answer = head;
    const chunks: Buffer[] = [];
    const finish = () => (answer ??= { ...head, answer: Buffer.concat(chunks).toString() });
    response.once('end', finish);
    if (!readsAnswer) drainTimer = setTimeout(() => request.destroy(), DRAIN_MS_MAX);
    let drainedBytes = 0;
    response.on('data', (chunk: Buffer) => {
      drainedBytes += chunk.length;
      if (readsAnswer) chunks.push(chunk);
      if (drainedBytes <= DRAIN_BYTES_MAX) return;
      finish();
      request.destroy();
    });
  });

  return new Promise((resolve) => {
    request.once('close', () => {
      clearTimeout(deadlineTimer);
      clearTimeout(drainTimer);
      const kind = isConnected ? 'broken' : 'unreachable';
      const wasReset = failure?.code === 'ECONNRESET' || failure?.code === 'EPIPE';
      resolve({
        outcome: answer ?? { kind, reason: reasonOf(failure) },
        wasStale: !answer && wasReset && request.reusedSocket,
      });
    });
    request.end(body);
  });
}

function reasonOf(failure: Error | undefined): string {
  // When every address of a name fails, Node reports them together, under an empty message.
  if (failure instanceof AggregateError)
    return (failure.errors as Error[]).map(reasonOf).join('; ');
  return failure?.message ?? 'the connection closed without an answer';
}
