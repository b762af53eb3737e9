import { hash } from 'node:crypto';
import { taskAddress, unpackView } from '../actors/tasks/protocol.js';
import { taskNotFound } from '../actors/tasks/task-log.js';
import { summaryOf } from '../mesh/agents/access.js';
import { agentNotFound } from '../mesh/agents/agents.js';
import type { OperationDependencies } from '../mesh/dependencies.js';
import type { Message } from '../model/agents/a2a.js';
import { type Agent, checkAgentName, inboxOf } from '../model/agents/agent.js';
import type { Change, PushConfig, TaskView } from '../model/agents/task.js';
import { codeOf, MeshError } from '../model/errors.js';
import { derivedIdOf, uuidOf } from '../model/ids.js';
import { publishSpanOf } from '../observability/publish-spans.js';
import type { RequestContext } from '../security/gate/index.js';
import { toJsonText } from './packing.js';
import { checkPushConfig } from './push-configs.js';

export interface SendRequest extends Pick<Change, 'metadata' | 'acceptedOutputModes'> {
  readonly agent: string;
  /** With a `taskId`, it begins the next turn of that task. */
  readonly message: Omit<Message, 'messageId' | 'role'> & { readonly messageId?: string };
  readonly parentTaskId?: string;
  readonly deadlineMs?: number;
  readonly push?: PushConfig;
  /** Sees the agent once the gate has been passed, and may refuse the request by throwing. */
  readonly check?: (agent: Agent) => void;
}

/** Resolves once the task, or its new turn, is on disk. */
export async function sendTask(
  deps: OperationDependencies,
  context: RequestContext,
  request: SendRequest,
): Promise<TaskView> {
  const { gate, backlogs, tracer } = deps;
  const { tenant } = context;
  const topic = inboxOf(request.agent);
  const existing = (exactly: boolean) => backlogs.totalOf(tenant, exactly);
  const isNew = request.message.taskId === undefined;
  const release = await gate.check(context, {
    operation: 'A2A',
    action: 'send',
    topic,
    eventCount: 1,
    // An answer to an agent's question must get in, or a full backlog could never shrink.
    charges: () => [
      isNew ? { resource: 'BACKLOG', amount: 1, existing } : { resource: 'THROUGHPUT', amount: 1 },
    ],
  });
  const span = tracer?.begin(context.trace);
  let error: string | undefined;
  try {
    return await store(deps, context, request, span?.trace ?? context.trace);
  } catch (failure) {
    error = codeOf(failure);
    throw failure;
  } finally {
    span?.end({ ...publishSpanOf(tenant, topic), error });
    release();
  }
}

async function store(
  deps: OperationDependencies,
  context: RequestContext,
  request: SendRequest,
  trace: string | null,
) {
  const { registry, node, clock, limits, taskSettings, openTasks } = deps;
  const { tenant } = context;
  const { agent: name, parentTaskId = null, push = null, metadata, acceptedOutputModes } = request;
  const { taskId, contextId = null, ...given } = request.message;
  checkAgentName(name, 'the agent');
  const agent = await registry.find(tenant, name);
  if (!agent) throw agentNotFound(name, 'UNKNOWN_AGENT');
  if (agent.sessions)
    throw new MeshError(
      'UNKNOWN_AGENT',
      'that agent takes no tasks; POST /session/open reaches it',
    );
  request.check?.(agent);
  if (push) checkPushConfig(deps, push);
  await deps.fullDisk.check(context);
  await (taskId === undefined ? checkRoom(deps, agent) : checkIsOwn(deps, context, name, taskId));

  const { leaseMs, deadlineMs, deduplicate = true } = { ...taskSettings, ...agent.options };
  const { messageId = deps.uniqueId() } = given;
  const message = { ...given, messageId, role: 'ROLE_USER' };
  const json = toJsonText({ message, metadata, acceptedOutputModes }, 'the message', limits);
  const caller = context.subject?.principal ?? null;
  const retry =
    deduplicate && given.messageId !== undefined
      ? {
          id: messageId,
          digest: hash('sha256', json + JSON.stringify([contextId, parentTaskId]), 'base64'),
        }
      : null;
  // Made from the message's identity if it has one, so that a retry reaches the same actor.
  const id =
    taskId ??
    (retry
      ? derivedIdOf([tenant, name, caller, messageId])
      : uuidOf(clock.randomId() + clock.randomId()));
  const view = await node.ask(taskAddress(tenant, id), 'send', {
    ...{ agent: name, caller, contextId, parentTaskId, json, retry, trace },
    push: push && { ...push, setBy: context.owner },
    continues: taskId !== undefined,
    terms: { leaseMs, deadlineMs: request.deadlineMs ?? deadlineMs },
  });
  if (taskId === undefined) openTasks.add(agent);
  return unpackView(view);
}

async function checkRoom(
  { openTasks, taskSettings: { maxOpen } }: OperationDependencies,
  agent: Agent,
) {
  for (const exactly of [false, true]) {
    if ((await openTasks.ofAgent(agent, exactly)) < maxOpen) return;
  }
  throw new MeshError('OVERLOADED', `the agent has ${maxOpen} open tasks (runtime.tasks.maxOpen)`);
}

async function checkIsOwn(
  deps: OperationDependencies,
  context: RequestContext,
  agent: string,
  id: string,
) {
  const task = await summaryOf(deps, context, id);
  if (task?.agent !== agent || !(context.isOperator || task.caller === context.principal))
    throw taskNotFound();
}
