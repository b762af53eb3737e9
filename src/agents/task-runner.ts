import { unlessAborted } from '../lib/async.js';
import { type Clock, sleep } from '../lib/clock.js';
import { messageOf } from '../lib/errors.js';
import { renewalIntervalMs } from '../lib/lease-renewer.js';
import { plainChange } from '../model/agents/plain.js';
import { type AgentReply, type Assignment, type Change, isAtRest } from '../model/agents/task.js';
import { hasCode, isTransient } from '../model/errors.js';

/** A task that ends sooner than this needs no request to renew its lease. */
const FIRST_HOLD_AFTER_MS = 250;
const RETRY_MS = 100;
/** Updates that may wait while a reply is on its way. Past it, the work waits too. */
const WAITING_MAX = 500;
const REASON_LENGTH_MAX = 1000;

/** The calls that one instance can make on one epoch of a task. Each call is safe to repeat. */
export interface TaskPort {
  take(reply: AgentReply): Promise<Assignment>;
  reply(reply: AgentReply, signal: AbortSignal): Promise<unknown>;
  /** Renews the lease, and then waits. Rejects as soon as the task is taken away. */
  hold(waitMs: number, signal: AbortSignal): Promise<unknown>;
}

export interface Work {
  /** The changes that are stored as the task is taken. */
  readonly opening: readonly Change[];
  /** The signal aborts when the task is taken away. A `memo` is kept for later holders. */
  run(assignment: Assignment, signal: AbortSignal): AsyncIterable<Change | { memo: string }>;
}

const isTakenAway = (error: unknown) =>
  hasCode(error, 'TASK_STALE', 'TASK_FINISHED', 'TASK_NOT_FOUND');

/**
 * Takes a task, holds its lease and forwards the work's updates, until the turn ends or the task is
 * taken away. Work that throws fails the task. It rejects only if the task could not be taken, or
 * its failure could not be stored, and then the task goes to another instance.
 */
export async function workOn(
  port: TaskPort,
  work: Work,
  clock: Clock,
  stop?: AbortSignal,
): Promise<void> {
  const assignment = await port
    .take({ changes: work.opening, updateId: 'take' })
    .catch((error: unknown) => {
      if (!isTakenAway(error)) throw error;
    });
  if (!assignment) return;
  const lost = new AbortController();
  const done = new AbortController();
  const replies = new ReplyQueue(port, clock, lost.signal);
  const giveUp = (reason: unknown) => {
    // The last update ends the hold too, and that is no reason to abort the work.
    if (!replies.hasEnded || stop?.aborted) lost.abort(reason);
  };
  const onStop = () => giveUp(stop?.reason);
  stop?.addEventListener('abort', onStop);
  if (stop?.aborted) onStop();
  const cancelHold = clock.after(
    Math.min(FIRST_HOLD_AFTER_MS, renewalIntervalMs(assignment.leaseMs)),
    () => void keepHolding(port, assignment.leaseMs, clock, done.signal).catch(giveUp),
  );
  try {
    await unlessAborted(forward(work.run(assignment, lost.signal), replies), lost.signal);
  } catch (error) {
    lost.abort(error);
    const part = { text: messageOf(error).slice(0, REASON_LENGTH_MAX) };
    const changes = [plainChange('failed', part, { epoch: 0, messageId: clock.randomId() })];
    await port.reply({ changes, updateId: 'failure' }, done.signal).catch((refusal: unknown) => {
      if (!isTakenAway(refusal)) throw refusal;
    });
  } finally {
    cancelHold();
    done.abort('done');
    stop?.removeEventListener('abort', onStop);
  }
}

async function forward(steps: ReturnType<Work['run']>, replies: ReplyQueue): Promise<void> {
  try {
    for await (const step of steps) {
      await replies.add(step);
      if (replies.hasEnded) return;
    }
    await replies.add({ state: 'completed' });
  } finally {
    // What came before a failure is kept too.
    await replies.sent();
  }
}

async function keepHolding(
  port: TaskPort,
  leaseMs: number,
  clock: Clock,
  done: AbortSignal,
): Promise<void> {
  while (!done.aborted) {
    await port.hold(renewalIntervalMs(leaseMs), done).catch(async (error: unknown) => {
      if (!isTransient(error) && !done.aborted) throw error;
      await sleep(clock, RETRY_MS, done);
    });
  }
}

/** Sends updates in their order, one request at a time. Those that come meanwhile go together. */
class ReplyQueue {
  hasEnded = false;
  readonly #port: TaskPort;
  readonly #clock: Clock;
  readonly #lost: AbortSignal;
  #waiting: Change[] = [];
  #memo: string | undefined;
  #sending: Promise<void> | undefined;
  #serial = 0;
  #failure: Error | undefined;

  constructor(port: TaskPort, clock: Clock, lost: AbortSignal) {
    this.#port = port;
    this.#clock = clock;
    this.#lost = lost;
  }

  async add(step: Change | { memo: string }): Promise<void> {
    this.#lost.throwIfAborted();
    if (this.#failure) throw this.#failure;
    if ('memo' in step) {
      this.#memo = step.memo;
    } else {
      this.#waiting.push(step);
      this.hasEnded = step.state !== undefined && isAtRest(step.state);
    }
    this.#sending ??= this.#sendAll();
    if (this.#waiting.length >= WAITING_MAX) await this.sent();
  }

  async sent(): Promise<void> {
    await this.#sending;
    if (this.#failure) throw this.#failure;
  }

  async #sendAll(): Promise<void> {
    while (!this.#failure && (this.#waiting.length > 0 || this.#memo !== undefined)) {
      const reply = { changes: this.#waiting, memo: this.#memo, updateId: String(++this.#serial) };
      this.#waiting = [];
      this.#memo = undefined;
      await this.#send(reply).catch((error: unknown) => (this.#failure = error as Error));
    }
    this.#sending = undefined;
  }

  async #send(reply: AgentReply): Promise<void> {
    for (;;) {
      try {
        await this.#port.reply(reply, this.#lost);
        return;
      } catch (error) {
        if (!isTransient(error) || this.#lost.aborted) throw error;
        await sleep(this.#clock, RETRY_MS, this.#lost);
      }
    }
  }
}
