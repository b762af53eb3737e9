import assert from 'node:assert/strict';
import { sleep } from '../../lib/clock.js';
import { causeOf } from '../../lib/logger.js';
import type { Reply } from '../../lib/reply.js';
import { fromErrorBody, hasCode, MeshError, toErrorBody } from '../../model/errors.js';
import type { Fence, StateChange, StoredState } from '../../storage/ports/index.js';
import {
  type ActorContext,
  type ActorKind,
  Parked,
  type SomeActor,
  type ActorDependencies,
  type TurnEnd,
} from './actor.js';
import { ActorState } from './actor-state.js';
import { parseAddress } from './address.js';
import type { ChangeLog } from './change-log.js';
import {
  acceptMessages,
  type AddressedMessage,
  NO_SENDER,
  Outbox,
  type PostMessages,
} from './mail.js';
import type { WakeTimes } from './wake-times.js';

/** A turn takes no more messages after this long, or once it has this much to write. */
const TURN_MS_MAX = 100;
const TURN_BYTES_MAX = 8 * 1024 * 1024;
const POST_RETRY_MS = 1000;
const NO_STATE: StoredState = { entries: [], wakeAtMs: Infinity };

export interface QueuedMessage {
  readonly name: string;
  readonly body: unknown;
  readonly arrivedAtMs: number;
  readonly reply: Reply;
}

/** What a shard gives to all its activations. */
export interface ActivationHost {
  readonly deps: ActorDependencies;
  readonly wakeTimes: WakeTimes;
  readonly post: PostMessages;
  readonly announcements: ChangeLog;
  readonly turns: ChangeLog;
}

interface ActivationOptions {
  readonly kind: ActorKind;
  readonly fence: Fence;
  readonly host: ActivationHost;
  readonly poke: () => void;
}

/**
 * Passes a crash on. If it is a bug, the messages that may have caused it get INTERNAL, which
 * tells their senders that repeating them may not help.
 */
function failSuspects(suspects: readonly QueuedMessage[], error: unknown): never {
  if (!(error instanceof MeshError)) {
    for (const { reply } of suspects) reply.reject(fromErrorBody(toErrorBody(error)));
  }
  throw error;
}

/** An actor in memory: from claiming its state until it is passivated, crashes or moves. */
export class Activation {
  readonly #options: ActivationOptions;
  readonly #state: ActorState;
  readonly #outbox: Outbox;
  #actor: SomeActor = { handlers: {} };
  /** Without its commit, which holds the turn's events. An idle actor must not keep those. */
  #lastTurn: Omit<TurnEnd, 'commit'> = {};
  /** Its entry in the wake index. */
  #wakeEntry: number;
  #mustWrite = false;
  /** What this turn writes besides its state. */
  #chargedBytes = 0;
  #ended = false;

  /** Every caller who has had no answer yet. */
  readonly #waiting = new Set<Reply>();
  #handling: Reply | undefined;
  /** From the start of a turn until its commit begins. */
  #isDeciding = false;
  /** Answers that the commit will release. The parked ones go first: they were asked first. */
  readonly #parkedAnswers: (() => void)[] = [];
  readonly #answers: (() => void)[] = [];

  #posting = false;
  /** The outcome of the last post, until the next turn applies it to the outbox. */
  #posted: { messages: AddressedMessage[]; setAside: number[] } | undefined;

  private constructor(options: ActivationOptions, stored: StoredState) {
    this.#options = options;
    this.#state = new ActorState(stored.entries);
    this.#outbox = new Outbox(this.#state);
    this.#wakeEntry = stored.wakeAtMs;
  }

  static async start(options: ActivationOptions): Promise<Activation> {
    const { kind, fence, host } = options;
    const stored = kind.keepsState ? await host.deps.storage.state.claim(fence) : NO_STATE;
    const activation = new Activation(options, stored);
    activation.#actor = await kind.start(activation.#context());
    return activation;
  }

  get nextTurnAtMs(): number {
    return Math.min(this.#lastTurn.nextTurnAtMs ?? Infinity, this.#lastTurn.wakeAtMs ?? Infinity);
  }

  /** Its mail is on its way to the relay. */
  get isPosting(): boolean {
    return this.#posting;
  }

  get isIdle(): boolean {
    return this.#waiting.size === 0 && this.#outbox.isEmpty && !this.#lastTurn.busy;
  }

  /**
   * The messages that do not fit into the turn go to `putBack`. If this rejects, the state in memory
   * can no longer be trusted: call `end`.
   */
  async turn(messages: QueuedMessage[], putBack: (left: QueuedMessage[]) => void): Promise<void> {
    const { clock } = this.#options.host.deps;
    for (const { reply } of messages) this.#waiting.add(reply);
    this.#isDeciding = true;
    this.#chargedBytes = 0;
    this.#finishPost();
    await this.#actor.beginTurn?.();
    const endMs = clock.uptimeMs() + TURN_MS_MAX;
    let taken = 0;
    for (const message of messages) {
      this.#handling = message.reply;
      try {
        const answer = this.#handlerOf(message)(message.body as never);
        this.#keepAnswer(message.reply, answer instanceof Promise ? await answer : answer);
      } catch (error) {
        this.#keepRefusal(message, error);
      } finally {
        this.#handling = undefined;
      }
      taken += 1;
      const bytes = this.#chargedBytes + this.#state.changedBytes;
      if (bytes >= TURN_BYTES_MAX || clock.uptimeMs() >= endMs) break;
    }
    if (taken < messages.length) {
      const left = messages.splice(taken);
      for (const { reply } of left) this.#waiting.delete(reply);
      putBack(left);
    }
    await this.#commit(messages).catch((error: unknown) => failSuspects(messages, error));
  }

  /** Puts an idle actor away, and resolves to when it must be woken. */
  async passivate(): Promise<number> {
    const { kind, fence, host } = this.#options;
    const { deps, wakeTimes } = host;
    await this.#actor.beforePassivation?.();
    const wakeAtMs = this.#wakeAtMs;
    if (!this.#state.isEmpty || wakeAtMs !== Infinity) {
      await this.#write(this.#takeChange(wakeTimes.moved(this.#wakeEntry, wakeAtMs)));
    } else if (kind.keepsState) {
      await deps.storage.state.forget(fence);
    }
    return wakeAtMs;
  }

  /** Fails everyone who is still waiting. */
  end(reason: MeshError | undefined): void {
    this.#ended = true;
    for (const reply of this.#waiting) reply.reject(reason);
    this.#waiting.clear();
    this.#actor.dispose?.();
  }

  get #wakeAtMs(): number {
    return this.#outbox.isEmpty ? (this.#lastTurn.wakeAtMs ?? Infinity) : 0;
  }

  #handlerOf({ name }: QueuedMessage): SomeActor['handlers'][string] {
    return (
      this.#actor.handlers[name] ??
      assert.fail(`${this.#options.kind.name} takes no message ${name}`)
    );
  }

  #keepAnswer(reply: Reply, answer: unknown): void {
    if (!(answer instanceof Parked)) this.#answers.push(() => this.#answer(reply, answer));
  }

  /** A refusal waits like any answer: it may rest on what this turn has not committed yet. */
  #keepRefusal(message: QueuedMessage, error: unknown): void {
    if (!(error instanceof MeshError) || hasCode(error, 'FENCED')) failSuspects([message], error);
    this.#answers.push(() => {
      this.#waiting.delete(message.reply);
      message.reply.reject(error);
    });
  }

  async #commit(messages: readonly QueuedMessage[]): Promise<void> {
    const { commit, nextTurnAtMs, wakeAtMs, busy } = (await this.#actor.endTurn?.()) ?? {};
    this.#lastTurn = { nextTurnAtMs, wakeAtMs, busy };
    this.#isDeciding = false;
    const answers = [...this.#parkedAnswers.splice(0), ...this.#answers.splice(0)];
    const unsent = this.#outbox.unsentBytes > 0 && !this.#posting ? this.#outbox.unsent() : [];

    const change = this.#takeChange(this.#entryBy(this.#wakeAtMs));
    await (commit ? commit(change) : this.#write(change));

    this.#logTurn(messages, change);
    for (const release of answers) release();
    if (unsent.length > 0) void this.#post(unsent);
  }

  #logTurn(messages: readonly QueuedMessage[], change: StateChange | undefined): void {
    const { kind, fence, host } = this.#options;
    const { watched } = kind;
    if (!watched) return;
    const hasOnlyRead =
      messages.length > 0 &&
      messages.every(({ name }) => watched.readOnly.includes(name)) &&
      !change?.puts.length &&
      !change?.deletes.length;
    if (!hasOnlyRead) host.turns.add(fence.actor);
  }

  #answer(reply: Reply, answer: unknown): void {
    this.#waiting.delete(reply);
    reply.resolve(answer);
  }

  /** The index may say "too early", which costs a needless start, but never "too late". */
  #entryBy(atMs: number): number {
    const { wakeTimes } = this.#options.host;
    return wakeTimes.isLate(this.#wakeEntry, atMs) ? wakeTimes.toEntry(atMs) : this.#wakeEntry;
  }

  #takeChange(entry: number): StateChange | undefined {
    const change = this.#state.takeChange();
    if (entry === this.#wakeEntry && !this.#mustWrite) return change;
    this.#mustWrite = false;
    this.#wakeEntry = entry;
    return { puts: [], deletes: [], ...change, wakeAtMs: entry };
  }

  async #write(change: StateChange | undefined): Promise<void> {
    if (change) await this.#options.host.deps.storage.state.write(this.#options.fence, change);
  }

  /** One post at a time keeps the messages in order. The next turn takes them off the outbox. */
  async #post(messages: AddressedMessage[]): Promise<void> {
    const { poke, fence, host } = this.#options;
    const { post, deps } = host;
    this.#posting = true;
    while (!this.#ended) {
      try {
        this.#posted = { messages, setAside: await post(fence.actor, messages) };
        poke();
        return;
      } catch (error) {
        deps.logger.warn({ actor: fence.actor, cause: causeOf(error) }, 'cannot post mail');
        await sleep(deps.clock, POST_RETRY_MS);
      }
    }
  }

  #finishPost(): void {
    if (!this.#posted) return;
    const { fence, host } = this.#options;
    this.#outbox.settle(this.#posted.messages, new Set(this.#posted.setAside));
    this.#posted = undefined;
    this.#posting = false;
    if (this.#outbox.isFull)
      host.deps.logger.error(
        { actor: fence.actor },
        'too much mail is set aside; the rest must wait',
      );
  }

  #context(): ActorContext {
    const { kind, fence, host, poke } = this.#options;
    const { deps } = host;
    const { tenant, id } = parseAddress(fence.actor);
    // Spreading `deps` here would cost more than all the rest of a start.
    return {
      clock: deps.clock,
      logger: deps.logger,
      meter: deps.meter,
      storage: deps.storage,
      ask: deps.ask,
      isAlive: deps.isAlive,
      processId: deps.processId,
      tenant,
      id,
      fence,
      state: this.#state,
      poke,
      park: <T>() => {
        const reply = this.#handling;
        assert(reply, 'only a handler can park');
        return new Parked<T>((answer) => {
          this.#parkedAnswers.push(() => this.#answer(reply, answer));
          if (!this.#isDeciding) poke();
        });
      },
      charge: (bytes) => void (this.#chargedBytes += bytes),
      announce: (version) => kind.watched && host.announcements.add(fence.actor, version),
      proveOwnership: () => void (this.#mustWrite = true),
      writeAhead: (puts) => this.#write({ puts, deletes: [] }),
      wakeBy: async (atMs) => {
        const entry = this.#entryBy(atMs);
        if (entry === this.#wakeEntry) return;
        await this.#write({ puts: [], deletes: [], wakeAtMs: entry });
        this.#wakeEntry = entry;
      },
      mail: (target, body) => this.#outbox.add(target, body, () => deps.clock.randomId()),
      mailRepeatable: (target, body) => this.#outbox.add(target, body, () => NO_SENDER),
      unsentMailBytes: () => (this.#outbox.isFull ? Infinity : this.#outbox.unsentBytes),
      acceptMessages: (messages) => acceptMessages(this.#state, messages),
    };
  }
}
