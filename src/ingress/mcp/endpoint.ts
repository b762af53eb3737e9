import { toNodeHandler } from '@modelcontextprotocol/node';
import { type AuthInfo, createMcpHandler, McpServer } from '@modelcontextprotocol/server';
import type { FastifyBaseLogger, FastifyReply } from 'fastify';
import { withoutPlaceholders } from '../../model/json/numbers.js';
import { causeOf } from '../../model/logger.js';
import { addTools, type Caller } from './tools.js';

export interface Endpoint {
  answer(reply: FastifyReply, caller: Caller): Promise<void>;
  close(): Promise<void>;
}

const INSTRUCTIONS =
  'Each ask tool gives a task to an agent. A task that takes long goes on after the call has ' +
  'returned: get_task waits for it again, and cancel_task ends it.';

export function createEndpoint(version: string, log: FastifyBaseLogger): Endpoint {
  const handler = createMcpHandler(
    ({ authInfo }) => {
      const { caller, message } = authInfo?.extra as { caller: Caller; message: object };
      const server = new McpServer(
        { name: 'actormesh', version },
        { instructions: INSTRUCTIONS, capabilities: { tools: { listChanged: false } } },
      );
      addTools(server, caller, message);
      return server;
    },
    {
      // No change is ever announced, and such a stream would stay open outside the gate's count.
      maxSubscriptions: 0,
      // Mostly a client's own mistakes, of which its answer has told it.
      onerror: (error) => log.debug({ cause: causeOf(error) }, 'an MCP request failed'),
    },
  );
  const handle = toNodeHandler({
    fetch: async (request, options) => withNumbers(await handler.fetch(request, options)),
  });

  return {
    answer(reply, caller) {
      const { raw, body: message } = reply.request;
      // The library hands this to the factory unread. The credential has no business there.
      const auth: AuthInfo = { token: '', clientId: '', scopes: [], extra: { caller, message } };
      // Our routes drop the content type, and the body has been read as JSON.
      raw.headers['content-type'] = 'application/json';
      for (const [name, value] of Object.entries(reply.getHeaders()))
        if (value !== undefined) reply.raw.setHeader(name, value);
      return handle(Object.assign(raw, { auth }), reply.hijack().raw, message);
    },
    close: () => handler.close(),
  };
}

/** The library writes the JSON itself, so the numbers of a result take their places afterwards. */
function withNumbers(response: Response): Response {
  if (!response.body) return response;
  let partialLine = '';
  // A placeholder has no line break, and each event of a stream ends with one.
  const lines = new TransformStream<string, string>({
    transform(text, controller) {
      const end = text.lastIndexOf('\n') + 1;
      if (end > 0) controller.enqueue(withoutPlaceholders(partialLine + text.slice(0, end)));
      partialLine = end > 0 ? text.slice(end) : partialLine + text;
    },
    flush: (controller) => controller.enqueue(withoutPlaceholders(partialLine)),
  });
  const body = response.body
    .pipeThrough(new TextDecoderStream())
    .pipeThrough(lines)
    .pipeThrough(new TextEncoderStream());
  const headers = new Headers(response.headers);
  headers.delete('content-length');
  return new Response(body, { status: response.status, headers });
}
