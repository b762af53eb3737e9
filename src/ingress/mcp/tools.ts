import { hash } from 'node:crypto';
import type { CallToolResult, McpServer, ServerContext } from '@modelcontextprotocol/server';
import type { FastifyBaseLogger } from 'fastify';
import { z } from 'zod';
import type { Mesh, RequestContext } from '../../mesh/index.js';
import { idSchema, metadataSchema } from '../../model/agents/a2a-schemas.js';
import { type Agent, cardOf } from '../../model/agents/agent.js';
import { isAtRest, type TaskUpdate, type TaskView, withUpdates } from '../../model/agents/task.js';
import { MeshError, toErrorBody } from '../../model/errors.js';
import { logIfBug } from '../failures.js';
import { progressOf, resultOf, taskOutput } from './results.js';

/** Clients give up on a call after a minute, and would then not know their task. */
const WAIT_MS = 45_000;
/** Every description goes into a model's context. */
const DESCRIPTION_LENGTH_MAX = 2000;
/** MCP allows dots and 128 characters, but the models behind many clients take only this. */
const PORTABLE_NAME = /^[\w-]{1,60}$/;

export interface ToolCaller {
  readonly mesh: Mesh;
  readonly context: RequestContext;
  /** The agents that the caller may use. */
  readonly agents: readonly Agent[];
  readonly log: FastifyBaseLogger;
}

/** Shown as any string: few validators outside JavaScript could read the pattern of an id. */
const anId = z.string().pipe(idSchema);
const waitMs = z
  .int()
  .min(0)
  .optional()
  .describe(`How long to wait for the task to end, in milliseconds. By default ${WAIT_MS}`);
const askInput = z.object({
  message: z.string().describe('What the agent should do, or the answer to its question'),
  data: metadataSchema.optional().describe('JSON that goes with the message'),
  taskId: anId.optional().describe('Only to answer a task that has asked for input'),
  contextId: anId.optional().describe('Of an earlier task, to stay in its conversation'),
  messageId: anId.optional().describe('A unique id, with which a repeat makes no second task'),
  waitMs,
});
const cancelInput = z.object({ taskId: anId });
const getInput = cancelInput.extend({ waitMs });
const toolCall = z.object({ params: z.object({ name: z.string() }) });

/** `ask_`, `ask-` and our own tools' names begin differently, so no two tools can collide. */
function toolNameOf({ name }: Agent): string {
  if (PORTABLE_NAME.test(name)) return `ask_${name}`;
  return `ask-${name.replaceAll('.', '_').slice(0, 35)}-${hash('sha256', name).slice(0, 24)}`;
}

/** There may be thousands of agents, so a request gets only the tools that its message needs. */
export function addTools(
  server: McpServer,
  caller: ToolCaller,
  message: { method?: unknown },
): void {
  const { mesh, context, agents } = caller;
  const called = toolCall.safeParse(message).data?.params.name;

  for (const agent of agents) {
    const name = toolNameOf(agent);
    if (message.method !== 'tools/list' && name !== called) continue;
    server.registerTool(
      name,
      {
        title: agent.name,
        description: descriptionOf(agent),
        inputSchema: askInput,
        outputSchema: taskOutput,
      },
      ({ message: text, data, waitMs, ...ids }, call) =>
        answering(caller, async () => {
          const parts = data ? [...(text ? [{ text }] : []), { data }] : [{ text }];
          const request = { agent: agent.name, message: { ...ids, parts } };
          return awaitRest(caller, await mesh.tasks.send(context, request), call, waitMs);
        }),
    );
  }

  server.registerTool(
    'get_task',
    {
      description: 'Waits for a task that an agent is still working on, and gives its answer.',
      inputSchema: getInput,
      outputSchema: taskOutput,
      annotations: { readOnlyHint: true },
    },
    ({ taskId: id, waitMs }, call) =>
      answering(caller, async () =>
        awaitRest(caller, await mesh.tasks.read(context, { id }), call, waitMs),
      ),
  );

  server.registerTool(
    'cancel_task',
    {
      description: 'Cancels a task that has not ended.',
      inputSchema: cancelInput,
      outputSchema: taskOutput,
      annotations: { idempotentHint: true },
    },
    async ({ taskId: id }) => {
      const result = await answering(caller, () => mesh.tasks.cancel(context, { id }));
      // A cancelled task is a failure to whoever waits for it, but here it is what was asked for.
      return { ...result, isError: !result.structuredContent };
    },
  );
}

function descriptionOf(agent: Agent): string {
  const { description = `Gives a task to the agent ${agent.name}.`, skills } = cardOf(agent);
  const lines = ((skills ?? []) as Record<string, unknown>[]).map(
    ({ id, name = id, description }) =>
      `- ${[name, description].filter((text) => typeof text === 'string').join(': ')}`,
  );
  return [description, ...lines].join('\n').slice(0, DESCRIPTION_LENGTH_MAX);
}

/** The library would show the caller any exception's own words. */
async function answering(
  { log }: ToolCaller,
  work: () => Promise<TaskView>,
): Promise<CallToolResult> {
  try {
    return resultOf(await work());
  } catch (failure) {
    logIfBug(log, failure, 'an MCP tool failed');
    const { error, code } = toErrorBody(failure);
    return { content: [{ type: 'text', text: `${code}: ${error}` }], isError: true };
  }
}

/** Whatever ends the wait, such as a stop of this node, the caller gets the task as it is. */
async function awaitRest(
  { mesh, context }: ToolCaller,
  view: TaskView,
  { mcpReq }: ServerContext,
  waitMs = WAIT_MS,
): Promise<TaskView> {
  if (isAtRest(view.state) || waitMs === 0) return view;
  const progressToken = mcpReq._meta?.progressToken;
  const report = async (progress: number, message: string) => {
    if (progressToken === undefined || mcpReq.signal.aborted) return;
    const params = { progressToken, progress, message };
    await mcpReq.notify({ method: 'notifications/progress', params });
  };
  const timeoutMs = Math.min(waitMs, mesh.limits.pollTimeoutMs);
  const updates: TaskUpdate[] = [];

  await report(view.updates.length, `task ${view.id} is ${view.state}`);
  try {
    const following = await mesh.tasks.follow(context, view, { signal: mcpReq.signal, timeoutMs });
    for await (const next of following) {
      for (const update of next) {
        updates.push(update);
        if (!isAtRest(update.state ?? 'working')) await report(update.sequence, progressOf(update));
      }
      if (isAtRest(next.findLast(({ state }) => state)?.state ?? 'working')) break;
    }
  } catch (error) {
    if (!(error instanceof MeshError || mcpReq.signal.aborted)) throw error;
  }
  return withUpdates(view, updates);
}
