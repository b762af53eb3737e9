import type { Readable } from 'node:stream';
import { messageOf } from '../lib/errors.js';
import { MeshError } from '../model/errors.js';
import type { EgressClient } from './egress.js';
import { NoResponse } from './http-request.js';

const CONNECT_MS = 10_000;

/** The server gave no answer, or broke it off. Asking again later may help. */
export class Unreachable extends Error {
  /** Whether the server may have acted on the request. */
  readonly mayHaveArrived: boolean;

  constructor(reason: string, mayHaveArrived: boolean) {
    super(reason);
    this.mayHaveArrived = mayHaveArrived;
  }
}

export interface FetchRequest {
  readonly url: string;
  readonly method: string;
  readonly headers: Headers;
  readonly body: string | undefined;
  /** Of the answer's body. Past it, reading the body fails. */
  readonly bytesMax: number;
  /** Once connected, nothing else limits how long the answer may take or be silent. */
  readonly signal: AbortSignal;
}

/** Like `fetch`, but only where the policy allows. A redirect is an answer like any other. */
export async function guardedFetch(egress: EgressClient, request: FetchRequest): Promise<Response> {
  const headers = Object.fromEntries(request.headers);
  const incoming = await egress
    .request({ ...request, headers, connectTimeoutMs: CONNECT_MS })
    .catch((error: unknown) => {
      if (!(error instanceof NoResponse)) throw error;
      if (error.cause instanceof MeshError) throw error.cause;
      throw new Unreachable(reasonOf(error.cause), error.socket !== 'none');
    });
  const status = incoming.statusCode ?? 0;
  if (status > 599) {
    incoming.destroy();
    throw new Error(`it answered with the status ${status}`);
  }
  const init = { status, headers: { 'content-type': incoming.headers['content-type'] ?? '' } };
  if (![204, 205, 304].includes(status))
    return new Response(bodyOf(incoming, request.bytesMax), init);
  incoming.destroy();
  return new Response(null, init);
}

function bodyOf(body: Readable, bytesMax: number): ReadableStream<Uint8Array> {
  const chunks = body[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>;
  let bytes = 0;
  return new ReadableStream({
    async pull(controller) {
      const { value } = await chunks.next().catch((error: unknown) => {
        throw new Unreachable(reasonOf(error), true);
      });
      if ((bytes += value?.length ?? 0) > bytesMax) {
        body.destroy();
        throw new Error(`its answer is longer than ${bytesMax} bytes`);
      }
      if (value) controller.enqueue(value);
      else controller.close();
    },
    cancel: () => void body.destroy(),
  });
}

/** The code alone, since the text names the address. */
function reasonOf(error: unknown): string {
  const { code } = error as NodeJS.ErrnoException;
  return code === 'ABORT_ERR' ? 'it gave no answer in time' : (code ?? messageOf(error));
}
