import type { TaskLease, ReplyResult } from '../../actors/tasks/protocol.js';
import { taskNotFound } from '../../actors/tasks/task-log.js';
import { TaskHolder } from '../../agents/task-holder.js';
import { summaryOf } from '../../agents/tasks.js';
import { inboxOf } from '../../model/agents/agent.js';
import type { AgentReply, Assignment } from '../../model/agents/task.js';
import type { Access, RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';

export interface HeldTask extends TaskLease {
  readonly id: string;
}

/** What agents do with tasks. Whoever may read an agent's inbox may answer for it. */
export class Serving extends Operations {
  async take(context: RequestContext, task: HeldTask, answer: AgentReply): Promise<Assignment> {
    await this.deps.gate.check(context, await this.#accessTo(context, task, 'take task'));
    return this.#holderOf(context, task).take(answer);
  }

  async reply(context: RequestContext, task: HeldTask, answer: AgentReply): Promise<ReplyResult> {
    await this.deps.gate.check(context, await this.#accessTo(context, task, 'reply to task'));
    return this.#holderOf(context, task).reply(answer);
  }

  async hold(
    context: RequestContext,
    task: HeldTask,
    waitMs: number,
    caller: AbortSignal,
  ): Promise<void> {
    const { gate, openRequests, limits } = this.deps;
    const access = await this.#accessTo(context, task, 'hold task');
    await gate.check(context, access);
    const holder = this.#holderOf(context, task);
    // Only the wait needs a connection, or callers who used them all up would cost agents their leases.
    await holder.reply({ changes: [] });
    if (waitMs === 0) return;
    await openRequests.run(await gate.open(context, access), caller, (signal) =>
      holder.guard(Math.min(waitMs, limits.pollTimeoutMs), signal),
    );
  }

  /** An open mesh without rules need not know the agent, which costs a message. */
  async #accessTo(context: RequestContext, { id }: HeldTask, action: string): Promise<Access> {
    const access = { operation: 'SUBSCRIBE', action, target: id } as const;
    if (!this.deps.gate.judgesTopics) return access;
    const task = await summaryOf(this.deps, context.tenant, id);
    if (task) return { ...access, topic: inboxOf(task.agent) };
    await this.deps.gate.check(context, access);
    throw taskNotFound();
  }

  #holderOf({ tenant }: RequestContext, { id, epoch, instance }: HeldTask): TaskHolder {
    return new TaskHolder(this.deps, tenant, id, { epoch, instance });
  }
}
