import { exchange } from '#platform';
import { sleep } from '../lib/clock.js';
import { messageOf } from '../lib/errors.js';
import { type ErrorBody, fromErrorBody, isTransient, MeshError } from '../model/errors.js';
import type { HttpResponse } from './platform/exchange.js';
import { headersWith, retryDelayMs, type Settings, SILENT_BEATS_MAX } from './settings.js';

export interface Post {
  /** A function gets the time that is left, anew for each attempt. */
  readonly path: string | ((leftMs: number) => string);
  readonly body?: string;
  /** By default, POST. */
  readonly method?: 'GET' | 'DELETE';
  readonly retryForMs?: number;
  /** The node holds the answer back on purpose, for as long as the time that is left. */
  readonly isHeld?: boolean;
  /** Ends the retries. It cuts short only a held attempt, so that others have a known outcome. */
  readonly signal?: AbortSignal;
}

/** Posts what is safe to repeat, to one node after another. Resolves to the text of the answer. */
export async function post(settings: Settings, request: Post): Promise<string> {
  const { clock, nodes, onError } = settings;
  const { signal, retryForMs = settings.retryForMs } = request;
  const deadlineMs = clock.now() + retryForMs;
  for (let failures = 1; ; failures++) {
    signal?.throwIfAborted();
    const node = nodes.current;
    try {
      return await attempt(settings, node, request, Math.max(1, deadlineMs - clock.now()));
    } catch (error) {
      signal?.throwIfAborted();
      if (!isTransient(error)) throw error;
      nodes.moveOnFrom(node);
      const delayMs = retryDelayMs(clock, failures);
      if (clock.now() + delayMs >= deadlineMs) throw error;
      onError(error as MeshError);
      await sleep(clock, delayMs, signal);
    }
  }
}

async function attempt(settings: Settings, node: string, request: Post, leftMs: number) {
  const { clock, token, heartbeatMs } = settings;
  const { path, body, isHeld, method = 'POST' } = request;
  const silenceMsMax = SILENT_BEATS_MAX * heartbeatMs;
  const signal = isHeld ? request.signal : undefined;
  const cut = new AbortController();
  const abort = () => cut.abort(new Error('it has gone silent'));
  const cancel = clock.after(
    isHeld ? leftMs + silenceMsMax : Math.min(leftMs, silenceMsMax),
    abort,
  );
  signal?.addEventListener('abort', abort);
  let answer: HttpResponse;
  try {
    answer = await exchange(node + (typeof path === 'string' ? path : path(leftMs)), {
      method,
      headers: { ...headersWith(token()), 'content-type': 'application/json' },
      body,
      signal: cut.signal,
    });
  } catch (cause) {
    const why = messageOf((cause as Error).cause ?? cause);
    throw new MeshError('UNAVAILABLE', `no answer from ${node}: ${why}`, { cause });
  } finally {
    cancel();
    signal?.removeEventListener('abort', abort);
  }
  if (answer.status < 300) return answer.text;
  throw errorOf(node, answer);
}

/** What is not in the mesh's own form comes from something in between, such as a proxy. */
function errorOf(node: string, { status, text }: HttpResponse): MeshError {
  try {
    // The routes of tasks have EventMesh's word in `error`, and the text in `message`.
    const body = JSON.parse(text) as ErrorBody & { message?: string };
    const error = fromErrorBody({ ...body, error: body.message ?? body.error });
    if (typeof error.code === 'string') return error;
  } catch {
    // Described by its status, below.
  }
  const code = status >= 500 || status === 429 ? 'UNAVAILABLE' : 'INVALID_REQUEST';
  return new MeshError(code, `${node} answered with status ${status}, and not as a mesh does`);
}
