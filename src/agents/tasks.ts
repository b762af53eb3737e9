import { withinWait } from '../actors/runtime/within-wait.js';
import {
  agentAddress,
  newestFirst,
  taskAddress,
  type TaskPage,
  type TaskQuery,
  unpackUpdate,
} from '../actors/tasks/protocol.js';
import { PARK_MS } from '../delivery/puller.js';
import { ignore, unlessAborted } from '../lib/async.js';
import { type Clock, sleep } from '../lib/clock.js';
import { sum } from '../lib/collections.js';
import type { Agent } from '../model/agents/agent.js';
import { isFinal, TASK_ID, type TaskSummary, type TaskView } from '../model/agents/task.js';
import { isTransient } from '../model/errors.js';
import type { RequestContext } from '../security/gate/index.js';
import type { AgentDependencies } from './dependencies.js';

const RETRY_MS = 100;

/** The principal, or null for an operator. */
export const callerOf = ({ subject }: RequestContext) => subject?.principal ?? null;

export async function summaryOf(
  { node }: AgentDependencies,
  tenant: string,
  id: string,
): Promise<TaskSummary | null> {
  return TASK_ID.test(id) ? node.ask(taskAddress(tenant, id), 'summary', null) : null;
}

/** One page from the indexes of several agents. */
export async function listTasks(
  { node }: AgentDependencies,
  agents: readonly Agent[],
  query: TaskQuery,
): Promise<TaskPage> {
  const pages = await Promise.all(
    agents.map(({ tenant, name }) => node.ask(agentAddress(tenant, name), 'list', query)),
  );
  const tasks = pages.flatMap((page) => page.tasks).sort(newestFirst(query.order));
  return { tasks: tasks.slice(0, query.max), total: sum(pages, ({ total }) => total) };
}

/** The default retention of an ended task begins once its caller has been sent that end. */
export function noteRead(
  { node }: AgentDependencies,
  context: RequestContext,
  { id, caller }: TaskSummary,
): void {
  if (caller !== callerOf(context)) return;
  node.ask(taskAddress(context.tenant, id), 'noteRead', null).catch(ignore);
}

/** The updates after a view. Returns false if the signal has cut them short. */
export async function* watchTask(
  deps: AgentDependencies,
  context: RequestContext,
  view: TaskView,
  { timeoutMs, signal }: { timeoutMs: number; signal: AbortSignal },
) {
  const { node, clock } = deps;
  const address = taskAddress(context.tenant, view.id);
  const deadlineMs = clock.now() + timeoutMs;
  for (let after = view.updates.length; !signal.aborted && clock.now() < deadlineMs;) {
    const waitMs = Math.min(PARK_MS, deadlineMs - clock.now());
    const watching = node
      .ask(address, 'watch', { after, waitMs }, waitMs)
      .catch(pauseIfTransient(clock, signal));
    const updates = (await unlessAborted(withinWait(clock, waitMs, watching), signal)) ?? [];
    after += updates.length;
    const hasEnded = updates.some(({ state }) => state && isFinal(state));
    if (hasEnded) noteRead(deps, context, view);
    if (updates.length > 0) yield updates.map(unpackUpdate);
    if (hasEnded) return true;
  }
  return !signal.aborted;
}

/** For a read in a loop: a failure that may pass counts as an empty result, after a pause. */
export const pauseIfTransient = (clock: Clock, signal: AbortSignal) => async (error: unknown) => {
  if (!isTransient(error)) throw error;
  await sleep(clock, RETRY_MS, signal);
  return [];
};
