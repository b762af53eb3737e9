import { sum } from '../../lib/collections.js';
import { MeshError } from '../../model/errors.js';
import { defineFormat } from '../../storage/ports/format.js';
import type { Actor, ActorContext } from '../runtime/actor.js';
import { ActorClock } from '../runtime/actor-clock.js';
import { type Address, addressOf } from '../runtime/address.js';
import { Waiters } from '../runtime/waiters.js';
import { lengthOf, type TaskSettings, UNREAD_CHECK_MS } from './settings.js';
import { type Watched, watchedWithin } from './watched.js';

const RECORD_KEY = 'session';
const CHUNK_KEYS = 'chunk/';
/** What a chunk takes besides its text. This also bounds the number of chunks. */
const CHUNK_OVERHEAD_BYTES = 64;
/** Room beyond the limit for the last chunk, so that a full session can still end. */
const LAST_CHUNK_BYTES = 4096;

/** The principal, or null for an operator, who may use any session. */
type SessionCaller = string | null;

interface SessionRecord {
  readonly owner: SessionCaller;
  /** `open` made it, so its id is not one that somebody chose. */
  readonly takesPrompts: boolean;
  readonly expiresAtMs: number;
  /** How many chunks a subscriber has been sent. */
  readonly sent?: number;
}

export interface PublishedChunk {
  /** The id of the request that brought it, by which a retry is recognised. */
  readonly id: string;
  readonly json: string;
  readonly isLast: boolean;
}

/** Another principal's session gives SESSION_NOT_FOUND. */
export interface SessionProtocol {
  open(caller: SessionCaller): void;
  /** Keeps an opened session for a turn that may take this long. */
  prompt(turn: { caller: SessionCaller; timeoutMs: number }): void;
  /** Answers whether there was one. */
  close(caller: SessionCaller): boolean;
  /** The first chunk makes the session. */
  publish(publish: { caller: SessionCaller; chunk: PublishedChunk }): void;
  /** Answers with the chunks after so many once there are any, or after the wait. Null if those have gone. */
  watch(watch: {
    caller: SessionCaller;
    after: number;
    maxBytes?: number;
    waitMs: number;
  }): Watched<PublishedChunk> | null;
}

const recordFormat = defineFormat<SessionRecord>('a session', 2);
const chunkFormat = defineFormat<PublishedChunk>("a session's chunk", 1);

export function sessionAddress(tenant: string, id: string): Address<SessionProtocol> {
  return addressOf('session', tenant, id);
}

export function sessionNotFound(): MeshError {
  return new MeshError(
    'SESSION_NOT_FOUND',
    "there is no such session: it is closed, has expired, or is another principal's",
  );
}

const bytesOf = ({ json }: PublishedChunk) => Buffer.byteLength(json) + CHUNK_OVERHEAD_BYTES;

/** One of EventMesh's sessions: whose it is, until when, and the chunks published to it. */
export function startSession(
  context: ActorContext,
  settings: TaskSettings,
): Actor<SessionProtocol> {
  const { maxBytes } = settings;
  const sessionIdleMs = lengthOf(settings, 'sessionIdleMs');
  const { state } = context;
  const clock = new ActorClock(context);
  const watchers = new Waiters(context);
  let record = state.get(RECORD_KEY, recordFormat);
  let chunks = state
    .keys(CHUNK_KEYS)
    .flatMap((_, at) => state.get(`${CHUNK_KEYS}${at}`, chunkFormat) ?? []);
  let bytes = sum(chunks, bytesOf);

  const isOthers = (caller: SessionCaller) =>
    !!record && caller !== null && caller !== record.owner;

  const waitsForReader = () =>
    settings.sessionIdleMs === 'default' && (record?.sent ?? 0) < chunks.length;

  function send(after: number, maxBytes: number | undefined): Watched<PublishedChunk> {
    const watched = watchedWithin(chunks.slice(after), maxBytes);
    if (record && !('needsBytes' in watched) && (record.sent ?? 0) < chunks.length)
      keep({ ...record, sent: chunks.length });
    return watched;
  }

  function admit(caller: SessionCaller): void {
    // A deposed owner would not know that the session has been opened or closed since.
    context.proveOwnership();
    if (isOthers(caller)) throw sessionNotFound();
  }

  function keep(kept: Omit<SessionRecord, 'expiresAtMs'>, busyMs = 0): void {
    const expiresAtMs = Math.max(record?.expiresAtMs ?? 0, clock.now() + busyMs + sessionIdleMs);
    state.set(RECORD_KEY, recordFormat, (record = { ...kept, expiresAtMs }));
    clock.store();
  }

  function remove(): void {
    [record, chunks, bytes] = [undefined, [], 0];
    state.clear();
  }

  return {
    handlers: {
      open: (owner) => keep({ owner, takesPrompts: true }),
      prompt({ caller, timeoutMs }) {
        admit(caller);
        if (!record?.takesPrompts) throw sessionNotFound();
        keep(record, timeoutMs);
      },
      close(caller) {
        admit(caller);
        const existed = record !== undefined;
        remove();
        return existed;
      },
      publish({ caller, chunk }) {
        admit(caller);
        if (chunks.some(({ id }) => id === chunk.id)) return;
        if (chunks.at(-1)?.isLast)
          throw new MeshError(
            'SESSION_ENDED',
            'its last chunk is published; close it, or use another id',
          );
        if (bytes + bytesOf(chunk) > maxBytes + (chunk.isLast ? LAST_CHUNK_BYTES : 0)) {
          throw new MeshError(
            'SESSION_TOO_LARGE',
            `the session would hold more than ${maxBytes} bytes (runtime.tasks.maxBytes)`,
          );
        }
        state.set(`${CHUNK_KEYS}${chunks.length}`, chunkFormat, chunk);
        chunks.push(chunk);
        bytes += bytesOf(chunk);
        keep(record ?? { owner: caller, takesPrompts: false });
      },
      watch({ caller, after, maxBytes, waitMs }) {
        if (isOthers(caller)) throw sessionNotFound();
        const isGone = () => after > chunks.length || isOthers(caller);
        return watchers.park(
          waitMs,
          () => isGone() || after < chunks.length,
          () => (isGone() ? null : send(after, maxBytes)),
        );
      },
    },
    beginTurn() {
      if (record && clock.now() >= record.expiresAtMs && !waitsForReader()) remove();
    },
    endTurn: () => ({
      nextTurnAtMs: watchers.serve(),
      wakeAtMs:
        record &&
        clock.toSteadyMs(waitsForReader() ? clock.now() + UNREAD_CHECK_MS : record.expiresAtMs),
    }),
  };
}
