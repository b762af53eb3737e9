import { sleep, systemClock as clock } from '../../lib/clock.js';
import { isTransient, MeshError } from '../../model/errors.js';
import type { Nats, NatsReply } from '../../transport/nats/connection.js';

/** A server that is not the leader stays silent, so a read that has no answer is soon asked again. */
export const READ_TIMEOUT_MS = 1000;
/** How long a call rides out an outage. Past it the caller gets a prompt 503 rather than a hang. */
const RETRY_TIMEOUT_MS = 1500;
const RETRY_MS = 20;
const TOO_MANY_REQUESTS = 429;

/** The values of `err_code`, from nats-server's errors.json. */
export const REASON = {
  accountFull: 10_002,
  noPeers: 10_005,
  serverFull: 10_023,
  noMessage: 10_037,
  offForAccount: 10_039,
  noStorageLeft: 10_047,
  invalidConfig: 10_052,
  nameInUse: 10_058,
  noStream: 10_059,
  wrongLastSequence: 10_071,
  replicasNeedCluster: 10_074,
  offOnServer: 10_076,
  storeFailed: 10_077,
  /** Another write to the subject is in flight, so the condition cannot be judged yet. */
  sequenceInFlight: 10_164,
} as const;

// The HTTP-like `code` is a poor guide: a full server says 503, and a stream on its way back 404.
const FULL: number[] = [REASON.accountFull, REASON.serverFull, REASON.noStorageLeft];
const TRANSIENT: number[] = [
  REASON.noPeers,
  REASON.nameInUse,
  REASON.noStream,
  REASON.sequenceInFlight,
];
const FINAL: number[] = [REASON.invalidConfig, REASON.replicasNeedCluster];

export interface JetStreamError {
  readonly code: number;
  readonly err_code?: number;
  readonly description: string;
}

export interface ApiResponse {
  readonly error?: JetStreamError;
}

const utf8 = new TextDecoder();

export function responseOf(reply: NatsReply | undefined): ApiResponse {
  if (reply?.status === 0) return JSON.parse(utf8.decode(reply.bytes)) as ApiResponse;
  throw new MeshError('UNAVAILABLE', `NATS answered with status ${reply?.status ?? 0}; try again`);
}

export function failureOf({ code, err_code: reason = 0, description }: JetStreamError): Error {
  const isStreamFull =
    reason === REASON.storeFailed && /^maximum (?:bytes|messages) exceeded/.test(description);
  if (isStreamFull || FULL.includes(reason)) {
    return new MeshError(
      'DISK_FULL',
      `JetStream is out of storage (${description}); raise the limit of its servers, account or stream`,
    );
  }
  const isTemporary = code >= 500 || code === TOO_MANY_REQUESTS || TRANSIENT.includes(reason);
  return isTemporary && !FINAL.includes(reason)
    ? new MeshError('UNAVAILABLE', `JetStream: ${description}; try again`)
    : new Error(`JetStream refused a request: ${description}`);
}

/** One call of JetStream's JSON API. A refusal comes back as `error`. */
export async function callApi<Response>(
  nats: Nats,
  path: string,
  body: object,
  timeoutMs = READ_TIMEOUT_MS,
): Promise<Partial<Response> & ApiResponse> {
  const [reply] = await nats.request({
    subject: `$JS.API.${path}`,
    bytes: Buffer.from(JSON.stringify(body)),
    timeoutMs,
  });
  return responseOf(reply) as Partial<Response> & ApiResponse;
}

/** Repeats a call that is safe to repeat, for as long as an outage is worth waiting for. */
export async function retryTransient<T>(
  call: () => Promise<T>,
  deadlineMs = clock.now() + RETRY_TIMEOUT_MS,
): Promise<T> {
  for (;;) {
    try {
      return await call();
    } catch (error) {
      if (!isTransient(error) || clock.now() >= deadlineMs) throw error;
      await sleep(clock, RETRY_MS);
    }
  }
}
