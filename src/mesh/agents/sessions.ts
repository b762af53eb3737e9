import { withinWait } from '../../actors/runtime/within-wait.js';
import {
  type PublishedChunk,
  sessionAddress,
  sessionNotFound,
} from '../../actors/tasks/session.js';
import { lengthOf } from '../../actors/tasks/settings.js';
import { toBatches } from '../../actors/topics/log/batch.js';
import { liteAddress, TURN_LITE_PREFIX } from '../../actors/topics/protocol.js';
import { toJsonText } from '../../agents/packing.js';
import { chooseAgent, markReady } from '../../agents/session-agents.js';
import { PARK_MS } from '../../delivery/puller.js';
import { ignore, unlessAborted } from '../../lib/async.js';
import { sleep } from '../../lib/clock.js';
import { inboxOf } from '../../model/agents/agent.js';
import { isTransient } from '../../model/errors.js';
import type { MeshEvent } from '../../model/event/index.js';
import { checkLabel } from '../../model/names.js';
import type { Access, RequestContext } from '../../security/gate/index.js';
import type { OperationDependencies } from '../dependencies.js';
import { stopping } from '../open-requests.js';
import { callerOf, ONE_REQUEST } from './access.js';
import { agentNotFound } from './agents.js';

/** What the ACL calls all published sessions. No topic of this name is made. */
const PUBLISHED = 'a2a/v1/sessions';
const TAKE_MAX = 100;
const RETRY_MS = 100;

export interface Turn {
  /** The event for the agent, given `<parent>#<lite>`, where its answer must go. */
  readonly promptOf: (replyTo: string) => MeshEvent;
  readonly timeoutMs: number;
  /** Aborts when the caller has gone. */
  readonly signal: AbortSignal;
}

/** It ends at the time-out and when the caller has gone, and throws if the node stops. */
export type Pieces<T> = AsyncIterable<readonly T[]>;

/** The id of an opened session begins with its agent's name. */
const agentOf = (id: string) => id.slice(0, Math.max(0, id.indexOf(':')));

/** EventMesh's sessions. Prompts and answers travel in lite topics under the agent's inbox. */
export class Sessions {
  readonly #deps: OperationDependencies;

  constructor(deps: OperationDependencies) {
    this.#deps = deps;
  }

  markReady(context: RequestContext, agent: string): Promise<void> {
    return markReady(this.#deps, context, agent);
  }

  async open(context: RequestContext, model: string | undefined) {
    const { gate, node, clock } = this.#deps;
    await gate.check(context, { operation: 'A2A', action: 'open session', charges: ONE_REQUEST });
    await this.#deps.fullDisk.check(context);
    const agent = await chooseAgent(this.#deps, context, model);
    const id = `${agent}:${clock.randomId()}${clock.randomId()}`;
    await node.ask(sessionAddress(context.tenant, id), 'open', callerOf(context));
    return { id, agent };
  }

  async close(context: RequestContext, id: string): Promise<void> {
    const { gate, node } = this.#deps;
    await gate.check(context, { operation: 'A2A', action: 'close session', charges: ONE_REQUEST });
    if (!(await node.ask(checkedAddressOf(context, id), 'close', callerOf(context))))
      throw sessionNotFound();
  }

  /** Resolves once the prompt is on disk, to the events that the agent answers with. */
  async prompt(context: RequestContext, id: string, turn: Turn): Promise<Pieces<Uint8Array>> {
    const { node, clock, registry } = this.#deps;
    const { tenant } = context;
    const { timeoutMs } = turn;
    const agent = agentOf(id);
    const topic = inboxOf(agent);
    const access = { operation: 'A2A', action: 'prompt', topic, eventCount: 1 } as const;
    // One for each turn, so that a late answer cannot get into the next.
    const lite = `${TURN_LITE_PREFIX}${clock.randomId()}${clock.randomId()}`;
    const answers = liteAddress(tenant, topic, lite);
    let after: string | undefined;
    const prepare = async () => {
      const deadlineMs = clock.now() + timeoutMs;
      const prompt = { ...turn.promptOf(`${topic}#${lite}`), expiresAtMs: deadlineMs };
      await node.ask(checkedAddressOf(context, id), 'prompt', {
        caller: callerOf(context),
        timeoutMs,
      });
      if (!(await registry.find(tenant, agent))?.sessions) throw agentNotFound(agent);
      await this.#deps.fullDisk.check(context);
      const batches = toBatches([prompt]);
      await node.ask(liteAddress(tenant, topic, `agent.${agent}`), 'append', { batches });

      return async () => {
        const waitMs = Math.min(PARK_MS, deadlineMs - clock.now());
        if (waitMs <= 0) return null;
        // Each take confirms the one before, so an answer that is lost between nodes comes again.
        const page = await node.ask(answers, 'take', { max: TAKE_MAX, after });
        ({ after } = page);
        if (page.events.length === 0)
          await withinWait(clock, waitMs, node.ask(answers, 'watch', waitMs, waitMs));
        return page.events;
      };
    };
    const confirm = () => void node.ask(answers, 'take', { max: 0, after }).catch(ignore);
    return this.#stream(
      context,
      { ...access, charges: ONE_REQUEST },
      turn.signal,
      prepare,
      confirm,
    );
  }

  async publish(context: RequestContext, id: string, chunk: { done: boolean }): Promise<void> {
    const { gate, node, limits, uniqueId } = this.#deps;
    const access = { operation: 'PUBLISH', action: 'publish chunk', topic: PUBLISHED } as const;
    await gate.check(context, { ...access, eventCount: 1, charges: ONE_REQUEST });
    const json = toJsonText(chunk, 'the chunk', limits);
    await this.#deps.fullDisk.check(context);
    await node.ask(checkedAddressOf(context, id), 'publish', {
      caller: callerOf(context),
      chunk: { id: uniqueId(), json, isLast: chunk.done },
    });
  }

  /** The published chunks from the first on. It waits for each as long as an idle session is kept. */
  subscribe(
    context: RequestContext,
    id: string,
    signal: AbortSignal,
  ): Promise<Pieces<PublishedChunk>> {
    const { node, clock, taskSettings } = this.#deps;
    const access = { operation: 'SUBSCRIBE', action: 'read session', topic: PUBLISHED } as const;
    return this.#stream(context, access, signal, async () => {
      const address = checkedAddressOf(context, id);
      const caller = callerOf(context);
      // Another principal's is refused before the stream begins.
      await node.ask(address, 'watch', { caller, after: Infinity, waitMs: 0 });
      let [after, heardAtMs] = [0, clock.now()];
      return async () => {
        const waitMs = Math.min(
          PARK_MS,
          heardAtMs + lengthOf(taskSettings, 'sessionIdleMs') - clock.now(),
        );
        if (waitMs <= 0) return null;
        const chunks = await node.ask(address, 'watch', { caller, after, waitMs }, waitMs);
        if (chunks?.length) [after, heardAtMs] = [after + chunks.length, clock.now()];
        return chunks;
      };
    });
  }

  /** `prepare` gives the function that waits for the next pieces, and gives null at the end. */
  async #stream<T>(
    context: RequestContext,
    access: Access,
    caller: AbortSignal,
    prepare: () => Promise<() => Promise<readonly T[] | null>>,
    onEnd: () => void = ignore,
  ): Promise<Pieces<T>> {
    const { gate, openRequests, clock } = this.#deps;
    const pass = await gate.open(context, access);
    const { signal, end } = openRequests.begin(pass, caller);
    const next = await prepare().catch((error: unknown) => {
      end();
      throw error;
    });
    const later = async (error: unknown) => {
      if (!isTransient(error)) throw error;
      await sleep(clock, RETRY_MS, signal);
      return [];
    };
    return (async function* () {
      try {
        while (!signal.aborted) {
          const pieces = await unlessAborted(next().catch(later), signal);
          if (pieces === null) return;
          if (pieces?.length) yield pieces;
        }
        pass.withdrawn.throwIfAborted();
        if (!caller.aborted) throw stopping();
      } finally {
        end();
        onEnd();
      }
    })();
  }
}

function checkedAddressOf({ tenant }: RequestContext, id: string) {
  checkLabel(id, 'the session id');
  return sessionAddress(tenant, id);
}
