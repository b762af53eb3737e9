import type { CallToolResult, ContentBlock } from '@modelcontextprotocol/server';
import { z } from 'zod';
import { copyWithPlaceholders, toJson } from '../../lib/json/numbers.js';
import { type Part, toText } from '../../model/agents/a2a.js';
import {
  contentOfUpdate,
  outputOf,
  outputPartsOf,
  remarkOf,
  TASK_STATES,
  type TaskUpdate,
  type TaskView,
} from '../../model/agents/task.js';

/** Progress is for a status line. The whole answer comes with the result. */
const PROGRESS_LENGTH_MAX = 1000;

export const taskOutput = z.object({
  taskId: z.string(),
  contextId: z.string(),
  state: z.enum(TASK_STATES),
  output: z.unknown().optional().describe('The answer, or as much of it as there is'),
  remark: z.unknown().optional().describe("The agent's question, or the cause of a failure"),
  next: z.string().optional().describe('What to do about a task that has not ended'),
});

export function progressOf(update: TaskUpdate): string {
  return toText(contentOfUpdate(update) ?? update.state ?? 'working').slice(0, PROGRESS_LENGTH_MAX);
}

/** Some clients show their model only the content and some only the structure, so each says it all. */
export function resultOf(view: TaskView): CallToolResult {
  const { id: taskId, contextId, state } = view;
  const remark = remarkOf(view);
  const next = adviceOn(view);
  const isError = state === 'failed' || state === 'rejected' || state === 'canceled';
  const notes =
    state === 'completed' ? [] : [remark, next ?? `The task ${taskId} has ended as ${state}.`];
  return {
    content: [
      ...blocksOf(outputPartsOf(view), taskId),
      ...notes.flatMap((note) => (note === undefined ? [] : textBlock(toText(note)))),
    ],
    structuredContent: copyWithPlaceholders({
      taskId,
      contextId,
      state,
      output: outputOf(view),
      remark,
      next,
    }),
    isError,
  };
}

function adviceOn({ id, state }: TaskView): string | undefined {
  if (state === 'submitted' || state === 'working')
    return `The task goes on. Call get_task with the taskId "${id}" for its answer.`;
  if (state === 'input-required' || state === 'auth-required')
    return `The agent waits for an answer. Call its tool again with the taskId "${id}".`;
  return undefined;
}

const textBlock = (text: string): ContentBlock => ({ type: 'text', text });

/** Text that came in chunks is one block again. */
function blocksOf(parts: readonly Part[], taskId: string): ContentBlock[] {
  const blocks: ContentBlock[] = [];
  for (const [index, part] of parts.entries()) {
    const last = blocks.at(-1);
    if (part.text !== undefined && parts[index - 1]?.text !== undefined && last?.type === 'text')
      last.text += part.text;
    else blocks.push(blockOf(part, `actormesh:tasks/${taskId}/parts/${index}`));
  }
  return blocks;
}

function blockOf(part: Part, uri: string): ContentBlock {
  const { text, raw, url, data, filename, mediaType: mimeType } = part;
  if (url !== undefined)
    return { type: 'resource_link', uri: url, name: filename ?? url, mimeType };
  if (raw === undefined) return textBlock(text ?? toJson(data ?? null));
  // A2A also allows the alphabet for URLs.
  const blob = Buffer.from(raw, 'base64').toString('base64');
  if (mimeType?.startsWith('image/')) return { type: 'image', data: blob, mimeType };
  if (mimeType?.startsWith('audio/')) return { type: 'audio', data: blob, mimeType };
  return { type: 'resource', resource: { uri, blob, mimeType } };
}
