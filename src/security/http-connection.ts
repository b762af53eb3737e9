import { createRequire } from 'node:module';
import type { LookupFunction, Socket } from 'node:net';
import { Readable } from 'node:stream';
import type { buildConnector, Client, Dispatcher } from 'undici';
import { ignore } from '../lib/async.js';

/** Idle connections are closed after this, so that endpoints no longer in use hold no sockets. */
export const IDLE_MS = 30_000;

const require = createRequire(import.meta.url);

type Connect = (...args: Parameters<buildConnector.connector>) => Socket;

export interface EgressRequest {
  readonly url: string;
  readonly method: string;
  readonly headers: Readonly<Record<string, string>>;
  readonly body: Uint8Array | string | undefined;
  readonly signal?: AbortSignal;
  /** For everything from resolving the name to the end of the response. Without it, no limit. */
  readonly timeoutMs?: number;
  readonly connectTimeoutMs?: number;
}

export interface EgressResponse {
  readonly status: number;
  readonly header: (lowerCaseName: string) => string | undefined;
  /** As it was sent, never decompressed. Destroying it before its end closes the connection. */
  readonly body: Readable;
}

/** A request got no response. */
export class NoResponse extends Error {
  declare readonly cause: NodeJS.ErrnoException;
  /** The socket that it was written to. With `none`, the server cannot have seen it. */
  readonly socket: 'none' | 'new' | 'reused';

  constructor(cause: Error, socket: NoResponse['socket']) {
    // When every address of a name fails, Node reports them together, under an empty message.
    const causes = cause instanceof AggregateError ? (cause.errors as Error[]) : [cause];
    super(causes.map(({ message }) => message).join('; '), { cause });
    this.socket = socket;
  }
}

/** Carries one request at a time to one origin, and reconnects if the server has hung up. */
export class HttpConnection {
  readonly #client: Client;
  /** undici does not close a socket that is still connecting. */
  #socket: Socket | undefined;
  #isSocketUsed = false;

  constructor(origin: string, lookup: LookupFunction) {
    // Loaded on first use. undici's entry point would take three times as long, and would set
    // the global dispatcher of a program that embeds the mesh.
    const UndiciClient = require('undici/lib/dispatcher/client.js') as typeof Client;
    const connector = require('undici/lib/core/connect.js') as (options: object) => Connect;
    const connect = connector({ lookup, timeout: 0 });
    this.#client = new UndiciClient(origin, {
      connect: (options, done) => {
        this.#socket = connect(options, done);
        this.#isSocketUsed = false;
      },
      headersTimeout: 0,
      bodyTimeout: 0,
      keepAliveTimeout: IDLE_MS,
      keepAliveMaxTimeout: IDLE_MS,
    });
  }

  /** Calls `onEnd` once: when the response is complete, or after a failure has closed this. */
  send(
    url: URL,
    request: EgressRequest,
    onEnd: (isOpen: boolean) => void,
  ): Promise<EgressResponse> {
    const { method, headers, signal, timeoutMs, connectTimeoutMs } = request;
    const closeAfter = (ms: number | undefined, reason: string) =>
      ms === undefined ? undefined : setTimeout(() => this.close(new Error(reason)), ms);
    const deadline = closeAfter(timeoutMs, 'timed out');
    const connectDeadline = closeAfter(connectTimeoutMs, 'it took no connection');
    const abort = () => this.close(codedError('ABORT_ERR', 'The operation was aborted'));
    signal?.addEventListener('abort', abort);

    let socket: NoResponse['socket'] = 'none';
    let body: Readable | undefined;
    let hasEnded = false;
    const end = () => {
      hasEnded = true;
      clearTimeout(deadline);
      clearTimeout(connectDeadline);
      signal?.removeEventListener('abort', abort);
      onEnd(!this.#client.destroyed);
    };
    const destroy = (error: Error | null, done: (error: Error | null) => void) => {
      if (!hasEnded) abort();
      done(error);
    };

    return new Promise((resolve, reject) => {
      const options = { path: url.pathname + url.search, method, headers, body: request.body };
      this.#client.dispatch(options as Dispatcher.DispatchOptions, {
        onConnect: () => {
          clearTimeout(connectDeadline);
          socket = this.#isSocketUsed ? 'reused' : 'new';
          this.#isSocketUsed = true;
          if (this.#socket) tolerateContinue(this.#socket);
        },
        onHeaders: (status, fields, resume) => {
          // undici would fail an assertion inside its parser, which all connections share.
          if (status < 100) throw new Error(`it answered with the status ${status}`);
          if (status < 200) return true;
          // It may fail before its reader has begun, who still gets the error then.
          body = new Readable({ read: resume, destroy }).on('error', ignore);
          resolve({ status, header: (name) => headerOf(fields, name), body });
          return true;
        },
        onData: (chunk) => body?.push(chunk) ?? true,
        onComplete: () => {
          end();
          body?.push(null);
        },
        onError: (thrown) => {
          const isHangUp = thrown.message === 'other side closed';
          const error = isHangUp ? codedError('ECONNRESET', 'socket hang up') : thrown;
          this.close(error);
          end();
          if (body) body.destroy(error);
          else reject(new NoResponse(error, socket));
        },
      });
    });
  }

  /** A request in flight fails with the reason. */
  close(reason: Error | null = null): void {
    this.#client.destroy(reason, ignore);
    this.#socket?.destroy();
  }
}

/**
 * Some servers begin with `100 Continue` unasked, which HTTP allows. undici would drop the
 * connection, but it skips every other interim status, so it is shown 102 instead.
 */
function tolerateContinue(socket: Socket): void {
  socket.prependListener('readable', function peek() {
    const head = socket.read() as Buffer | null;
    if (!head) return;
    socket.off('readable', peek);
    if (/^HTTP\/1\.[01] 100/.test(head.toString('latin1', 0, 12))) head.write('102', 9);
    socket.unshift(head);
  });
}

function codedError(code: string, message: string): Error {
  return Object.assign(new Error(message), { code });
}

/** `fields` has names and values in turn. */
function headerOf(fields: readonly Buffer[], name: string): string | undefined {
  const index = fields.findIndex(
    (field, at) => at % 2 === 0 && field.toString().toLowerCase() === name,
  );
  return index < 0 ? undefined : fields[index + 1]?.toString('latin1').trim();
}
