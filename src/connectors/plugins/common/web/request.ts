import { setMaxListeners } from 'node:events';
import { unescape } from 'node:querystring';
import { messageOf } from '../../../../lib/errors.js';
import { fetchUntilAborted } from '../../../../lib/fetch.js';
import { parseRetryAfter } from '../../../../lib/retry-after.js';
import { Busy } from '../../../index.js';

/** The pause after a 429 that names none. */
const PAUSE_MS = 1000;
/** How much of an answer an error quotes. */
const QUOTED_LENGTH = 200;

/** Where to send, and as whom. `fetch` takes no URL that has a user, so that becomes a header. */
export function targetOf(given: string, token?: string) {
  const url = new URL(given);
  const headers: Record<string, string> = {};
  if (url.username || url.password) {
    const credentials = Buffer.from(unescape(`${url.username}:${url.password}`));
    headers.authorization = `Basic ${credentials.toString('base64')}`;
    url.username = url.password = '';
  }
  const credential = headers.authorization && token === undefined ? 'url' : 'token';
  if (token !== undefined) headers.authorization = `Bearer ${token}`;
  return { url, headers, credential };
}

/** Gives `work` a signal that aborts with the run, or when the time is up. */
export async function withDeadline<T>(
  run: AbortSignal,
  timeoutMs: number,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  run.throwIfAborted();
  // In Node 20, AbortSignal.any leaves a trace of each request on a signal that lives on.
  const controller = new AbortController();
  const stop = () => controller.abort(run.reason);
  const timer = setTimeout(
    () => controller.abort(new Error(`no answer within config.timeoutMs, ${timeoutMs} ms`)),
    timeoutMs,
  );
  setMaxListeners(0, run);
  run.addEventListener('abort', stop);
  try {
    return await work(controller.signal);
  } catch (error) {
    controller.signal.throwIfAborted();
    throw error;
  } finally {
    clearTimeout(timer);
    run.removeEventListener('abort', stop);
  }
}

/** `fetch` that follows no redirect, says why it failed, and throws `Busy` when asked to wait. */
export async function send(url: string | URL, init?: RequestInit): Promise<Response> {
  const sent = fetchUntilAborted(url, { ...init, redirect: 'manual' });
  const response = await sent.catch((error: unknown) => Promise.reject(withRootCause(error)));
  const pause = pauseOf(response.status, response.headers);
  if (!pause) return response;
  await response.body?.cancel();
  throw pause;
}

export function pauseOf(status: number, headers: Headers): Busy | undefined {
  const askedMs = parseRetryAfter(headers.get('retry-after') ?? undefined, Date.now());
  const isAsked = status === 429 || (status >= 400 && askedMs !== undefined);
  return isAsked ? new Busy(askedMs ?? PAUSE_MS, `it answered ${status}`) : undefined;
}

/** "fetch failed" tells an operator nothing; its innermost cause does. */
export function withRootCause(error: unknown): Error {
  let root = error;
  while (root instanceof Error && root.cause instanceof Error) root = root.cause;
  const causes: unknown[] = root instanceof AggregateError ? root.errors : [root];
  return new Error(causes.map(messageOf).join('; '), { cause: error });
}

/** The body, or its start if it is longer than `bytesMax`: then the result is longer than that. */
export async function readUpTo(response: Response, bytesMax: number): Promise<Buffer> {
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  for await (const chunk of (response.body ?? []) as AsyncIterable<Uint8Array>) {
    chunks.push(chunk);
    bytes += chunk.length;
    if (bytes > bytesMax) break;
  }
  return Buffer.concat(chunks);
}

/** The status and the start of the body, for an error. It also frees the connection. */
export async function summaryOf(response: Response): Promise<string> {
  const body = await readUpTo(response, QUOTED_LENGTH).catch(() => '');
  const quoted = body.toString().slice(0, QUOTED_LENGTH).replace(/\s+/g, ' ').trim();
  return `it answered ${response.status}${quoted && `: ${quoted}`}`;
}

export const isDenied = (status: number): boolean => status === 401 || status === 403;

/** A redirect, or nothing there that takes such a request. */
export const isMisdirected = (status: number): boolean =>
  (status >= 300 && status < 400) || status === 404 || status === 405 || status === 410;
