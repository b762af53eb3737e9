import type { ServerHttp2Stream } from 'node:http2';
import {
  type Metadata,
  ServerInterceptingCall,
  type ServerInterceptor,
  status,
} from '@grpc/grpc-js';
import type { SendBuffer } from '../../../mesh/index.js';
import type { AdapterDependencies } from '../common/dependencies.js';

/** The most that deflate can make of one byte. */
const INFLATION_MAX = 1032;

/** grpc-js shows a message only once it is whole. These private fields of a call show it coming. */
interface CallInternals {
  readonly stream: ServerHttp2Stream;
  readonly incomingEncoding: string;
}

interface LimitedCall {
  /** From then on, the call may be silent, and does not have to make room for another. */
  noteIdentified(): void;
  readonly sendBuffer: SendBuffer;
  /** A write that was under way then reports success, although it has failed. */
  isReset(): boolean;
}

/** Keyed by the metadata, the only object that a call's handler and its interceptor share. */
const limitedCalls = new WeakMap<Metadata, LimitedCall>();

export function limitsOf({ metadata }: { metadata: Metadata }): LimitedCall {
  return limitedCalls.get(metadata) as LimitedCall;
}

type Refuse = (code: status, details: string) => void;

/** Bounds a node's calls, and their unfinished messages, whose callers are not known yet. */
export function limitCalls({
  mesh,
  receiveBudget,
  unauthenticated,
  timeouts,
}: AdapterDependencies): ServerInterceptor {
  const { openRequests, bodyBytes } = mesh.limits;
  const tooMany = `this node already holds ${openRequests} calls open`;
  const tooSlow = `the call sent no message in ${timeouts.helloMs} ms; see runtime.legacyTimeouts.helloMs`;
  const calls = new Set<Refuse>();
  /** The calls that have shown no good credential yet, the oldest first. */
  const unidentified = new Set<Refuse>();
  return ({ requestStream }, call) => {
    const { stream, incomingEncoding } = call as unknown as CallInternals;
    const refuse: Refuse = (code, details) => {
      forget();
      // The client was refused already, but has not read that or has not closed its half.
      if (stream.headersSent && !isIdentified) return void stream.destroy();
      call.sendStatus({ code, details });
      // A status alone leaves the client's half open, and with it what has been read.
      stream.close();
    };
    let isIdentified = false;
    const silence = setTimeout(() => refuse(status.DEADLINE_EXCEEDED, tooSlow), timeouts.helloMs);
    const stopWaiting = () => {
      clearTimeout(silence);
      unidentified.delete(refuse);
    };
    const forget = () => {
      stopWaiting();
      calls.delete(refuse);
    };
    const reservation = receiveBudget.open(({ message }) =>
      refuse(status.RESOURCE_EXHAUSTED, message),
    );
    const weight = incomingEncoding === 'identity' ? 1 : INFLATION_MAX;
    let bytes = 0;
    const release = () => reservation.resize((bytes = 0));
    stream.prependListener('data', (chunk: Buffer) => {
      bytes += chunk.length;
      if (unidentified.has(refuse)) silence.refresh();
      if (!stream.destroyed)
        reservation.resize(Math.max(bytes, Math.min(bytes * weight, bodyBytes)));
    });
    const sendBuffer = mesh.sendBudget.open({
      kind: 'grpc',
      fields: { remoteAddress: call.getPeer() },
      // A status would wait behind what the client does not read.
      cutOff: () => stream.destroy(),
    });
    stream.once('close', () => {
      sendBuffer.close();
      forget();
      release();
    });
    calls.add(refuse);
    unidentified.add(refuse);
    // If every other call is authenticated, this new one is refused.
    const [oldest] = calls.size > openRequests ? unidentified : [];
    oldest?.(status.RESOURCE_EXHAUSTED, tooMany);

    return new ServerInterceptingCall(call, {
      start: (next) =>
        next({
          onReceiveMetadata(metadata, forward) {
            limitedCalls.set(metadata, {
              noteIdentified() {
                isIdentified = true;
                stopWaiting();
                unauthenticated.identified(call.getPeer());
              },
              sendBuffer,
              isReset: () => stream.destroyed,
            });
            forward(metadata);
          },
          onReceiveMessage(message, forward) {
            // The message of a unary call is kept until the client has closed its half.
            if (requestStream) release();
            forward(message);
          },
          onReceiveHalfClose(forward) {
            release();
            forward();
          },
        }),
    });
  };
}
