import { sleep, systemClock as clock } from '../../model/clock.js';
import { isTransient, MeshError } from '../../model/errors.js';
import type { Nats, Reply } from '../../transport/nats/connection.js';

/** A server that is not the leader stays silent, so a read that has no answer is soon asked again. */
const READ_TIMEOUT_MS = 1000;
const WRITE_TIMEOUT_MS = 2000;
/** How long a call rides out an outage. Past it the caller gets a prompt 503 rather than a hang. */
const PATIENCE_MS = 1500;
const RETRY_MS = 20;
const BATCH_MESSAGES = 1000;

const NO_MESSAGE = 10_037;
const WRONG_LAST_SEQUENCE = 10_071;
/** Another write to the subject is in flight, so the condition cannot be judged yet. */
const SEQUENCE_IN_FLIGHT = 10_164;
const TOO_MANY_REQUESTS = 429;

export interface StoredMessage {
  readonly sequence: number;
  readonly bytes: Uint8Array;
}

export interface ApiResponse {
  readonly error?: {
    readonly code: number;
    readonly err_code?: number;
    readonly description: string;
  };
}

type PublishResponse = ApiResponse & { readonly seq?: number };

export interface Condition {
  /** The write is stored only if the last message under this filter has this sequence, or 0: none. */
  readonly filter: string;
  readonly sequence: number;
}

const utf8 = new TextDecoder();

function parse(reply: Reply | undefined): ApiResponse {
  if (reply?.status === 0) return JSON.parse(utf8.decode(reply.bytes)) as ApiResponse;
  throw new MeshError('UNAVAILABLE', `NATS answered with status ${reply?.status ?? 0}; try again`);
}

export function failureOf({
  code,
  err_code: reason,
  description,
}: NonNullable<ApiResponse['error']>): Error {
  const mayPass = code >= 500 || code === TOO_MANY_REQUESTS || reason === SEQUENCE_IN_FLIGHT;
  return mayPass
    ? new MeshError('UNAVAILABLE', `JetStream: ${description}; try again`)
    : new Error(`JetStream refused a request: ${description}`);
}

function sequenceOf({ error, seq }: PublishResponse): number {
  if (error) throw failureOf(error);
  if (!seq) throw new MeshError('UNAVAILABLE', 'JetStream confirmed a write without storing it');
  return seq;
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
  return parse(reply) as Partial<Response> & ApiResponse;
}

/** Repeats a call that is safe to repeat, for as long as an outage is worth waiting for. */
export async function persist<T>(
  call: () => Promise<T>,
  deadlineMs = clock.now() + PATIENCE_MS,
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

/** One JetStream stream. No read proves that it saw the newest data; only a write does. */
export class Stream {
  readonly #nats: Nats;
  readonly #name: string;

  constructor(nats: Nats, name: string) {
    this.#nats = nats;
    this.#name = name;
  }

  get maxPayload(): number {
    return this.#nats.maxPayload;
  }

  /** Resolves to its sequence. After an outage the message may have been stored twice. */
  append(subject: string, bytes: Uint8Array): Promise<number> {
    return persist(async () => sequenceOf(await this.#publish(subject, bytes)));
  }

  /**
   * Resolves to its sequence, or to undefined if the condition failed. The bytes must be unique:
   * after a try with an unknown outcome, they are how we know our own message.
   */
  async appendIf(
    subject: string,
    bytes: Uint8Array,
    condition: Condition,
  ): Promise<number | undefined> {
    let triesInDoubt = 0;
    const sequence = await persist(async () => {
      triesInDoubt += 1;
      const response = await this.#publish(subject, bytes, condition);
      const refusal = response.error?.err_code;
      if (refusal === WRONG_LAST_SEQUENCE || refusal === SEQUENCE_IN_FLIGHT) triesInDoubt -= 1;
      return refusal === WRONG_LAST_SEQUENCE ? undefined : sequenceOf(response);
    });
    if (sequence !== undefined || triesInDoubt === 0) return sequence;
    const successor = await this.next(condition.filter, condition.sequence + 1);
    if (successor && Buffer.compare(successor.bytes, bytes) === 0) return successor.sequence;
    throw new MeshError(
      'UNAVAILABLE',
      'a write was interrupted, and may or may not have been stored',
    );
  }

  last(filter: string): Promise<StoredMessage | undefined> {
    return this.#get({ last_by_subj: filter });
  }

  /** The first message under the filter at or after a sequence. */
  next(filter: string, sequence: number): Promise<StoredMessage | undefined> {
    return this.#get({ seq: Math.max(1, sequence), next_by_subj: filter });
  }

  /**
   * Messages from a sequence on, in order; none only if the leader has none. Any replica may
   * answer. One that lags knows less, but what it knows is true, since messages never change.
   */
  async page(filter: string, sequence: number, maxBytes: number): Promise<StoredMessage[]> {
    const messages = await this.#batch(filter, Math.max(1, sequence), maxBytes).catch(
      (error: unknown) => {
        if (!isTransient(error)) throw error;
        return [];
      },
    );
    if (messages.length > 0) return messages;
    const first = await this.next(filter, sequence);
    return first ? [first] : [];
  }

  /** Every message from a sequence to the end, as the leader has it. */
  async *scan(filter: string, sequence: number): AsyncIterable<StoredMessage> {
    for (let from = sequence; ;) {
      const messages = await this.page(filter, from, this.maxPayload);
      const last = messages.at(-1);
      if (!last) return;
      yield* messages;
      from = last.sequence + 1;
    }
  }

  /** A purge cannot be fenced, so it may only ever remove what a committed write made garbage. */
  async purge(filter: string, beforeSequence: number): Promise<void> {
    // To the server, a sequence of 0 or 1 means everything.
    if (beforeSequence <= 1) return;
    const body = { filter, seq: beforeSequence };
    const { error } = await callApi(
      this.#nats,
      `STREAM.PURGE.${this.#name}`,
      body,
      WRITE_TIMEOUT_MS,
    );
    if (error) throw failureOf(error);
  }

  async #publish(
    subject: string,
    bytes: Uint8Array,
    condition?: Condition,
  ): Promise<PublishResponse> {
    const headers = condition && {
      'Nats-Expected-Last-Subject-Sequence': String(condition.sequence),
      'Nats-Expected-Last-Subject-Sequence-Subject': condition.filter,
    };
    const [reply] = await this.#nats.request({
      subject,
      bytes,
      headers,
      timeoutMs: WRITE_TIMEOUT_MS,
    });
    return parse(reply);
  }

  #get(query: object): Promise<StoredMessage | undefined> {
    return persist(async () => {
      type Found = { message: { seq: number; data?: string } };
      const { error, message } = await callApi<Found>(
        this.#nats,
        `STREAM.MSG.GET.${this.#name}`,
        query,
      );
      if (error && error.err_code !== NO_MESSAGE) throw failureOf(error);
      return message && { sequence: message.seq, bytes: Buffer.from(message.data ?? '', 'base64') };
    });
  }

  async #batch(filter: string, sequence: number, maxBytes: number): Promise<StoredMessage[]> {
    const query = {
      seq: sequence,
      next_by_subj: filter,
      batch: BATCH_MESSAGES,
      max_bytes: maxBytes,
    };
    const replies = await this.#nats.request({
      subject: `$JS.API.DIRECT.GET.${this.#name}`,
      bytes: Buffer.from(JSON.stringify(query)),
      timeoutMs: READ_TIMEOUT_MS,
      isLast: ({ status }) => status !== 0,
    });
    const messages: StoredMessage[] = [];
    for (const reply of replies) {
      // Each names the one before it, which shows if one was lost on the way.
      const follows =
        Number(reply.header('Nats-Last-Sequence')) === (messages.at(-1)?.sequence ?? 0);
      if (reply.status !== 0 || !follows) break;
      messages.push({ sequence: Number(reply.header('Nats-Sequence')), bytes: reply.bytes });
    }
    return messages;
  }
}
