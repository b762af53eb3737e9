import type { Clock } from '../../lib/clock.js';
import type { Logger } from '../../lib/logger.js';
import type { Meter } from '../../observability/meter.js';
import type { ActorStorage, Fence, StateChange } from '../../storage/ports/index.js';
import type { ActorState } from './actor-state.js';
import type { Address, AnswerOf, Ask, MessageOf, Protocol } from './address.js';
import type { DurableMessage, Mailed, SenderSequence } from './mail.js';

/** An answer that a handler puts off. Like any other, it leaves only after its turn's commit. */
export class Parked<T> {
  readonly answer: (value: T) => void;

  constructor(answer: (value: T) => void) {
    this.answer = answer;
  }
}

/** What the runtime gives to all the actors of a worker. */
export interface ActorDependencies {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly meter: Meter;
  readonly storage: ActorStorage;
  readonly ask: Ask;
  /** Whether the worker with this id is alive, as far as we can tell. */
  readonly isAlive: (workerId: string) => boolean;
  /** The process id of the node that this worker is part of. */
  readonly processId: string;
}

/** One actor's view of the runtime. All that a turn does through it commits together. */
export interface ActorContext extends ActorDependencies {
  readonly tenant: string;
  readonly id: string;
  readonly fence: Fence;
  readonly state: ActorState;

  /**
   * Returned by a handler instead of an answer. The actor stays active until it is answered. After
   * a hand-off the next owner gets the message again, so its handler must be safe to repeat.
   */
  park<T>(): Parked<T>;
  /** Asks for a turn without a message. */
  poke(): void;
  /** Counts what the turn will write besides its state against the turn's budget. */
  charge(bytes: number): void;
  /** Tells this actor's watchers, through its shard, of a version that has been committed. */
  announce(version: number): void;
  /**
   * Makes this turn write even if it changes nothing, so that a deposed owner's answers never leave.
   * For an answer that a successor's work could have made untrue.
   */
  proveOwnership(): void;
  /** Stores entries at once, ahead of a step that the commit does not cover. It fails if deposed. */
  writeAhead(puts: StateChange['puts']): Promise<void>;
  /** Enters the wake index at once, for the same purpose. */
  wakeBy(atMs: number): Promise<void>;

  /** Sends a durable message, which takes effect once if and only if this turn commits. */
  mail<Body>(target: Address<Mailed<Body>>, body: DurableMessage<Body>['body']): void;
  /** The same for a message that is harmless to repeat, of which the target therefore keeps no sequence. */
  mailRepeatable<Body>(target: Address<Mailed<Body>>, body: DurableMessage<Body>['body']): void;
  /** The mail that is still on its way out, and so in memory. Infinity if too much is set aside. */
  unsentMailBytes(): number;
  /** Returns those that are no repeats, and notes their senders' sequences in this turn's commit. */
  acceptMessages<T extends SenderSequence>(messages: readonly T[]): T[];
}

/** Its times are on the steady clock. */
export interface TurnEnd {
  /** When the actor wants its next turn, while it stays active. */
  readonly nextTurnAtMs?: number;
  /** When it must have a turn even after passivation, a crash or a hand-off. */
  readonly wakeAtMs?: number;
  /** Keeps it from being passivated. */
  readonly busy?: boolean;
  /** Replaces the plain write of the turn's state, to put more into the same write. */
  readonly commit?: (change: StateChange | undefined) => Promise<void>;
}

type HandlerResult<T> = T | Parked<T> | Promise<T | Parked<T>>;

export type Handlers<P extends Protocol<P>> = {
  readonly [Name in keyof P]: (message: MessageOf<P, Name>) => HandlerResult<AnswerOf<P, Name>>;
};

/**
 * A turn hands the actor the messages that are waiting, one at a time, as far as its budget of time
 * and bytes allows. It then commits what they changed in one write, and only then lets their answers
 * go. Messages that arrive meanwhile make up the next turn, so load turns into batches by itself.
 *
 * A handler refuses a message by throwing a MeshError before it has changed anything. Any other
 * failure discards the actor with its uncommitted changes, and it restarts from storage.
 */
export interface Actor<P extends Protocol<P>> {
  readonly handlers: Handlers<P>;
  beginTurn?(): void | Promise<void>;
  /** Acts on the turn's messages as a whole, and on the time. */
  endTurn?(): TurnEnd | Promise<TurnEnd>;
  /** Runs before an idle actor is passivated. It may still change the state. */
  beforePassivation?(): void | Promise<void>;
  /** Lets go of timers, sockets and memory, however the actor ends. */
  dispose?(): void;
}

/** An actor of any protocol. */
export type SomeActor = Omit<Actor<object>, 'handlers'> & {
  readonly handlers: Readonly<Record<string, (message: never) => unknown>>;
};

export interface ActorKind {
  readonly name: string;
  /** An actor that keeps nothing is not fenced, and costs no write to start. */
  readonly keepsState: boolean;
  /** Its turns wait for other actors' answers. It may ask only kinds that do not set this. */
  readonly asksOthers?: boolean;
  /** Its shard can say which of them have changed. The `readOnly` messages are no change. */
  readonly watched?: { readonly readOnly: readonly string[] };
  readonly passivateAfterMs: number;
  start(context: ActorContext): SomeActor | Promise<SomeActor>;
}
