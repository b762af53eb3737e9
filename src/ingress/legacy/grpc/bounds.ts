import type { ServerHttp2Stream } from 'node:http2';
import { ServerInterceptingCall, type ServerInterceptor, status } from '@grpc/grpc-js';
import type { Surroundings } from '../core/surroundings.js';

/** The most that deflate can make of one byte. */
const INFLATION_MAX = 1032;

/** grpc-js shows a message only once it is whole. These private fields of a call show it coming. */
interface Transport {
  readonly stream: ServerHttp2Stream;
  readonly incomingEncoding: string;
}

/** Bounds a node's calls, and their unfinished messages, whose callers are not known yet. */
export function boundCalls({ mesh, arrivals }: Surroundings): ServerInterceptor {
  const { openRequests, bodyBytes } = mesh.limits;
  let calls = 0;
  return ({ requestStream }, call) => {
    const { stream, incomingEncoding } = call as unknown as Transport;
    const refuse = (details: string) => {
      call.sendStatus({ code: status.RESOURCE_EXHAUSTED, details });
      // A status alone leaves the client's half open, and with it what has been read.
      stream.close();
    };
    const arrival = arrivals.open(({ message }) => refuse(message));
    const weight = incomingEncoding === 'identity' ? 1 : INFLATION_MAX;
    let bytes = 0;
    const release = () => arrival.hold((bytes = 0));
    stream.prependListener('data', (chunk: Buffer) => {
      bytes += chunk.length;
      if (!stream.destroyed) arrival.hold(Math.max(bytes, Math.min(bytes * weight, bodyBytes)));
    });
    stream.once('close', () => {
      calls -= 1;
      release();
    });
    if (++calls > openRequests) refuse(`this node already holds ${openRequests} calls open`);

    return new ServerInterceptingCall(call, {
      start: (next) =>
        next({
          onReceiveMessage(message, pass) {
            // The message of a unary call is kept until the client has closed its half.
            if (requestStream) release();
            pass(message);
          },
          onReceiveHalfClose(pass) {
            release();
            pass();
          },
        }),
    });
  };
}
