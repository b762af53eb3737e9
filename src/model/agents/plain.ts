import type { Part } from './a2a.js';
import type { Change, ReplyState } from './task.js';

/** What a plain reply means: the content of `completed` is the answer, and any other a remark. */
export function plainChange(
  state: ReplyState,
  part: Part | undefined,
  { epoch, messageId }: { epoch: number; messageId: string },
): Change {
  if (!part) return { state };
  if (state !== 'completed')
    return { state, message: { messageId, role: 'ROLE_AGENT', parts: [part] } };
  return { state, artifact: { artifactId: `answer-${epoch}`, parts: [part] }, lastChunk: true };
}
