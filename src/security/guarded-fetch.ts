import type { ClientRequest, IncomingMessage } from 'node:http';
import { messageOf } from '../lib/errors.js';
import { MeshError } from '../model/errors.js';
import type { EgressClient } from './egress.js';

const CONNECT_MS = 10_000;
/** A body that is silent for this long counts as broken off. */
const SILENCE_MS = 300_000;
/** They say where a request goes and where it ends, which is not for a user to choose. */
const OWN_HEADERS = ['host', 'connection', 'upgrade', 'expect', 'transfer-encoding'];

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
  /** It also sets how long the answer may take to begin. */
  readonly signal: AbortSignal;
}

/** Like `fetch`, but only where the policy allows. A redirect is an answer like any other. */
export async function guardedFetch(egress: EgressClient, request: FetchRequest): Promise<Response> {
  const incoming = await send(egress, request, 'pooled');
  const { statusCode: status = 0, headers } = incoming;
  if (status < 200 || status > 599) {
    incoming.destroy();
    throw new Error(`it answered with the status ${status}`);
  }
  const init = { status, headers: { 'content-type': headers['content-type'] ?? '' } };
  if (![204, 205, 304].includes(status))
    return new Response(bodyOf(incoming, request.bytesMax), init);
  incoming.destroy();
  return new Response(null, init);
}

function send(
  egress: EgressClient,
  request: FetchRequest,
  connection: 'pooled' | 'new',
): Promise<IncomingMessage> {
  const { url, method, signal } = request;
  const body = Buffer.from(request.body ?? '');
  const given = [...request.headers].filter(([name]) => !OWN_HEADERS.includes(name));
  const headers = Object.fromEntries(given);
  return new Promise((resolve, reject) => {
    const outgoing = egress.open({ url, headers, body, signal }, connection, method);
    const hasConnected = watchConnecting(outgoing);
    let isAnswered = false;
    const fail = (error: NodeJS.ErrnoException) => {
      if (isAnswered) return;
      isAnswered = true;
      // The server had closed the idle connection.
      if (outgoing.reusedSocket && error.code === 'ECONNRESET' && !signal.aborted)
        resolve(send(egress, request, 'new'));
      else if (error instanceof MeshError) reject(error);
      else reject(new Unreachable(reasonOf(error), hasConnected()));
    };
    outgoing.on('error', fail).on('close', () => fail(new Error('the connection was closed')));
    outgoing.on('response', (incoming) => {
      isAnswered = true;
      outgoing.setTimeout(SILENCE_MS, () => outgoing.destroy());
      resolve(incoming);
    });
    outgoing.end(body);
  });
}

function watchConnecting(outgoing: ClientRequest): () => boolean {
  let hasConnected = false;
  const timer = setTimeout(() => outgoing.destroy(new Error('it took no connection')), CONNECT_MS);
  outgoing.on('close', () => clearTimeout(timer));
  outgoing.on('socket', (socket) => {
    const connected = () => {
      hasConnected = true;
      clearTimeout(timer);
    };
    if (outgoing.reusedSocket) connected();
    else socket.once('encrypted' in socket ? 'secureConnect' : 'connect', connected);
  });
  return () => hasConnected;
}

function bodyOf(incoming: IncomingMessage, bytesMax: number): ReadableStream<Uint8Array> {
  const chunks = incoming[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>;
  let bytes = 0;
  return new ReadableStream({
    async pull(controller) {
      const { value } = await chunks.next().catch((error: unknown) => {
        throw new Unreachable(reasonOf(error), true);
      });
      if ((bytes += value?.length ?? 0) > bytesMax) {
        incoming.destroy();
        throw new Error(`its answer is longer than ${bytesMax} bytes`);
      }
      if (value) controller.enqueue(value);
      else controller.close();
    },
    cancel: () => void incoming.destroy(),
  });
}

/** The code alone, since the text names the address. */
function reasonOf(error: unknown): string {
  const { code } = error as NodeJS.ErrnoException;
  return code === 'ABORT_ERR' ? 'it gave no answer in time' : (code ?? messageOf(error));
}
