import { settlesWithin } from '../../lib/async.js';
import type { Clock } from '../../lib/clock.js';
import { MeshError } from '../../model/errors.js';
import type { Membership } from './membership.js';
import type { RemoteNodes } from './remote-nodes.js';

/** Long enough for a node that is busy, and short enough for a page that waits. */
const ANSWER_TIMEOUT_MS = 2000;

export interface NodeAnswer<T> {
  readonly node: string;
  readonly processId: string;
  readonly answer: T;
}

/** Puts a question to all live nodes, this one included. Those that fail or are slow are left out. */
export type QueryNodes<Question, T> = (question: Question) => Promise<NodeAnswer<T>[]>;

/** Questions for the nodes themselves rather than for an actor, such as what each has counted. */
export class ScatterGather {
  readonly #membership: Membership;
  readonly #clock: Clock;
  readonly #remote: RemoteNodes | undefined;
  readonly #answerers = new Map<string, (question: never) => unknown>();

  constructor(membership: Membership, clock: Clock, remote: RemoteNodes | undefined) {
    this.#membership = membership;
    this.#clock = clock;
    this.#remote = remote;
  }

  /** Says how this node answers a question, and returns the function that asks it. The name is on the wire. */
  define<Question, T>(
    name: string,
    answer: (question: Question) => T | Promise<T>,
  ): QueryNodes<Question, T> {
    this.#answerers.set(name, answer);
    return async (question) => {
      const { self, isConnected } = this.#membership;
      const answers: NodeAnswer<T>[] = [];
      const asking = this.#membership.members().map(async ({ id: node, processId }) => {
        const isSelf = processId === self.processId;
        const peer = !isSelf && isConnected ? this.#remote?.peerOf(processId) : undefined;
        if (!isSelf && !peer) return;
        const given = await (peer ? peer.call('query', name, question) : answer(question));
        answers.push({ node, processId, answer: given as T });
      });
      await settlesWithin(this.#clock, ANSWER_TIMEOUT_MS, Promise.allSettled(asking));
      return [...answers];
    };
  }

  answer(name: string, question: unknown): unknown {
    const answer = this.#answerers.get(name);
    if (answer) return answer(question as never);
    throw new MeshError('UNAVAILABLE', `this node cannot answer ${name}`);
  }
}
