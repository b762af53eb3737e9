import type { TaskPort } from '../../agents/task-runner.js';
import { toJson } from '../../lib/json/numbers.js';
import type { AgentReply } from '../../model/agents/task.js';
import { requestJson, sendRequest } from '../http.js';
import type { ClientSettings } from '../settings.js';

/** One epoch of a task, through the routes of the mesh. */
export function httpPort(settings: ClientSettings, taskId: string, taskEpoch: number): TaskPort {
  // Each delivery gets its own instance id, so that a task that is delivered twice runs once.
  const holder = { taskEpoch, instance: settings.clock.randomId() };
  const base = `/a2a/tasks/${encodeURIComponent(taskId)}`;
  const bodyOf = ({ changes, ...rest }: AgentReply) =>
    toJson({ ...holder, ...rest, updates: changes });
  return {
    take: (reply) => requestJson(settings, { path: `${base}/take`, body: bodyOf(reply) }),
    reply: (reply, signal) =>
      sendRequest(settings, { path: `${base}/reply`, body: bodyOf(reply), signal }),
    hold(waitMs, signal) {
      const body = JSON.stringify({ ...holder, waitMs });
      return sendRequest(settings, {
        path: `${base}/hold`,
        body,
        isLongPoll: true,
        retryForMs: waitMs,
        signal,
      });
    },
  };
}
