import { sessionAddress, sessionNotFound } from '../../actors/tasks/session.js';
import { toJsonText } from '../../agents/packing.js';
import { agentNotFound } from '../../agents/registry.js';
import {
  agentOfSession,
  checkedSessionAddress,
  chooseAgent,
  readChunks,
  sendPrompt,
  type SessionTurn,
} from '../../agents/sessions.js';
import { callerOf } from '../../agents/tasks.js';
import type { RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';
import { checkIsAgent, ONE_REQUEST, useAccess } from './access.js';

/** What the ACL calls all published sessions. No topic of this name is made. */
const PUBLISHED = 'a2a/v1/sessions';

/** EventMesh's sessions. Prompts and answers travel in lite topics under the agent's inbox. */
export class Sessions extends Operations {
  /** An agent gets sessions only once it has said that it listens. */
  async markReady(context: RequestContext, name: string): Promise<void> {
    const { registry, spreadDefinitions } = this.deps;
    await checkIsAgent(this.deps, context, name, 'agent ready');
    await registry.change(context.tenant, name, (current) => {
      if (!current?.sessions) throw agentNotFound(name);
      const { sessions } = current;
      return sessions.isReady ? current : { ...current, sessions: { ...sessions, isReady: true } };
    });
    await spreadDefinitions(null);
  }

  async open(context: RequestContext, model: string | undefined) {
    const { gate, node, clock } = this.deps;
    await gate.check(context, useAccess('open session'));
    await this.deps.fullDisk.check(context);
    const agent = await chooseAgent(this.deps, context, model);
    const id = `${agent}:${clock.randomId()}${clock.randomId()}`;
    await node.ask(sessionAddress(context.tenant, id), 'open', callerOf(context));
    return { id, agent };
  }

  async close(context: RequestContext, id: string): Promise<void> {
    const { gate, node } = this.deps;
    await gate.check(context, useAccess('close session'));
    if (!(await node.ask(checkedSessionAddress(context, id), 'close', callerOf(context))))
      throw sessionNotFound();
  }

  /** Resolves once the prompt is on disk, to the events that the agent answers with. */
  async prompt(context: RequestContext, id: string, turn: SessionTurn) {
    const { gate, openRequests } = this.deps;
    const access = useAccess('prompt', { agent: agentOfSession(id) });
    const grant = await gate.open(context, { ...access, eventCount: 1 });
    return openRequests.stream(grant, turn.signal, (signal) =>
      sendPrompt(this.deps, context, id, { ...turn, signal }),
    );
  }

  async publish(context: RequestContext, id: string, chunk: { done: boolean }): Promise<void> {
    const { gate, node, limits, uniqueId } = this.deps;
    const access = { operation: 'PUBLISH', action: 'publish chunk', topic: PUBLISHED } as const;
    await gate.check(context, { ...access, eventCount: 1, charges: ONE_REQUEST });
    const json = toJsonText(chunk, 'the chunk', limits);
    await this.deps.fullDisk.check(context);
    await node.ask(checkedSessionAddress(context, id), 'publish', {
      caller: callerOf(context),
      chunk: { id: uniqueId(), json, isLast: chunk.done },
    });
  }

  async subscribe(context: RequestContext, id: string, caller: AbortSignal) {
    const { gate, openRequests } = this.deps;
    const access = { operation: 'SUBSCRIBE', action: 'read session', topic: PUBLISHED } as const;
    return openRequests.stream(await gate.open(context, access), caller, (signal) =>
      readChunks(this.deps, context, id, signal),
    );
  }
}
