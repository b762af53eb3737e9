import { z } from 'zod';
import type { Mesh } from '../../mesh/index.js';
import { type App, contextOf } from '../routing.js';
import { described } from '../schemas.js';
import type { McpEndpoint } from './endpoint.js';

const jsonRpc = described<object>({ type: 'object', required: ['jsonrpc'] });
const schema = {
  tags: ['Agents'],
  summary: 'The Model Context Protocol, with each agent as a tool',
  body: jsonRpc,
  response: {
    200: {
      content: {
        'application/json': { schema: jsonRpc },
        'text/event-stream': { schema: z.string() },
      },
    },
    202: z.undefined(),
  },
};

/** Nothing is kept between requests, so any node answers any of them. */
export function mcpRoutes(app: App, mesh: Mesh, version: string): void {
  let loading: Promise<McpEndpoint> | undefined;

  app.post('/mcp', { schema }, async (request, reply) => {
    const context = contextOf(request);
    // Before the library has the response, so that the gate's refusals keep their HTTP status.
    const agents = await mesh.agents.list(context);
    loading ??= import('./endpoint.js').then(({ createEndpoint }) =>
      createEndpoint(version, app.log),
    );
    await (await loading).answer(reply, { mesh, context, agents, log: request.log });
    return reply;
  });

  // Only once the requests are over: a call that a stop interrupts still gives its task's id.
  app.addHook('onClose', async () => (await loading)?.close());
}
