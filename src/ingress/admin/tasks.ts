import { z } from 'zod';
import { contentOf } from '../../model/agents/a2a.js';
import type { TaskUpdate } from '../../model/agents/task.js';
import { summary, taskParams, toSummary, upperCaseOf } from '../http/agents/task-json.js';
import { adminSchema, contextOf, type Routes } from '../routing.js';
import { queryInteger } from '../schemas.js';

const entry = z.object({
  sequence: z.int(),
  at: z.int(),
  taskEpoch: z.int(),
  state: z.string().optional(),
  message: z.object({ from: z.enum(['caller', 'agent']), content: z.unknown() }).optional(),
  artifact: z.object({ id: z.string(), append: z.boolean(), content: z.unknown() }).optional(),
});

function toEntry(update: TaskUpdate): z.infer<typeof entry> {
  const { sequence, atMs, epoch, state, message, artifact, append = false } = update;
  return {
    sequence,
    at: atMs,
    taskEpoch: epoch,
    state: state && upperCaseOf(state),
    message: message && {
      from: message.role === 'ROLE_USER' ? 'caller' : 'agent',
      content: contentOf(message.parts),
    },
    artifact: artifact && { id: artifact.artifactId, append, content: contentOf(artifact.parts) },
  };
}

export const timelineRoutes: Routes = (app, mesh) => {
  app.get(
    '/admin/tasks/:id',
    adminSchema("A task's timeline: each update with its time and epoch", {
      params: taskParams,
      querystring: z.object({
        after: queryInteger(0)
          .prefault(0)
          .meta({ description: 'Leaves out the updates up to this sequence' }),
      }),
      response: {
        200: summary.extend({
          caller: z.string().nullable().meta({ description: 'Null for an operator' }),
          taskEpoch: z.int(),
          updates: z.array(entry),
        }),
      },
    }),
    async (request) => {
      const view = await mesh.tasks.read(contextOf(request), request.params);
      const updates = view.updates.slice(request.query.after).map(toEntry);
      return { ...toSummary(view), caller: view.caller, taskEpoch: view.epoch, updates };
    },
  );
};
