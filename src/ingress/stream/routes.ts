import type { FastifyReply, FastifyRequest } from 'fastify';
import { z } from 'zod';
import type { Mesh } from '../../mesh/index.js';
import { MeshError } from '../../model/errors.js';
import type { FilterExpression } from '../../model/filter/index.js';
import { causeOf } from '../../model/logger.js';
import { checkLabel } from '../../model/names.js';
import { type App, contextOf, hangUpOf } from '../routing.js';
import { position } from '../schemas.js';
import { entriesOf, parseJson } from '../wire.js';
import { MeshSocket, SUBPROTOCOL } from './mesh-socket.js';
import { servePlainSocket } from './plain-socket.js';
import { EventStream } from './sse.js';

const tags = ['Consume'];
const eventStream = { 200: { content: { 'text/event-stream': { schema: z.string() } } } };

/** `meshSockets` lists the open connections under our own subprotocol, for a graceful stop. */
export function streamRoutes(app: App, mesh: Mesh, meshSockets: Set<MeshSocket>): void {
  app.route({
    method: 'GET',
    url: '/events/stream',
    schema: {
      tags,
      summary:
        "The client's deliveries as server-sent events or, after an upgrade, over a WebSocket",
      querystring: z.object({ clientId: z.string().optional() }),
      response: eventStream,
    },
    // Before the upgrade, while a refusal can still be an HTTP error.
    preHandler(request, _reply, done) {
      const { clientId } = request.query;
      const offered = request.ws ? (request.headers['sec-websocket-protocol'] ?? '') : '';
      if (clientId !== undefined) checkLabel(clientId, 'clientId');
      else if (!offered.split(/\s*,\s*/).includes(SUBPROTOCOL)) {
        throw new MeshError('INVALID_REQUEST', "missing query param 'clientId'");
      }
      done();
    },
    handler: (request, reply) =>
      serveEventStream(request, reply, mesh, request.query.clientId ?? ''),
    wsHandler(webSocket, request) {
      const { clientId } = request.query;
      if (webSocket.protocol !== SUBPROTOCOL) {
        servePlainSocket(webSocket, mesh, contextOf(request), clientId ?? '');
        return;
      }
      const socket = new MeshSocket(webSocket, mesh, contextOf(request), request.log);
      if (clientId !== undefined) socket.consumeAs(clientId);
      meshSockets.add(socket);
      webSocket.once('close', () => meshSockets.delete(socket));
    },
  });

  app.get(
    '/events/tail',
    {
      schema: {
        tags,
        summary: "A topic's events as server-sent events, with no subscription and no acks",
        querystring: z.object({
          topic: z.string(),
          from: position.default('latest'),
          filters: z.string().default('[]').meta({ description: 'A JSON list of filters' }),
          lastEventId: z
            .string()
            .optional()
            .meta({ description: 'For a caller that cannot send Last-Event-ID' }),
        }),
        response: eventStream,
      },
    },
    async (request, reply) => {
      const { topic, from, lastEventId } = request.query;
      const filters = parseJson(request.query.filters, 'filters') as FilterExpression[];
      const header = request.headers['last-event-id'];
      const bookmark = typeof header === 'string' && header !== '' ? header : lastEventId;
      const opened: { stream?: EventStream } = {};
      try {
        await mesh.tailing.tail(
          contextOf(request),
          { topic, from, filters, bookmark, signal: hangUpOf(reply) },
          {
            // An id by itself lets a reader resume even if it loses the connection before any event.
            begin: (id) =>
              (opened.stream = new EventStream(reply)).write([`retry: 1000\nid: ${id}\n\n`]),
            events: (events) =>
              opened.stream?.write(
                events.flatMap(({ bookmark: id, json }) => [`id: ${id}\ndata: `, json, '\n\n']),
              ),
            gap: (gap, id) =>
              opened.stream?.write([`event: gap\nid: ${id}\ndata: ${JSON.stringify(gap)}\n\n`]),
            drained: async () => opened.stream?.drained(),
          },
        );
      } catch (error) {
        if (!opened.stream) throw error;
        if (!(error instanceof MeshError))
          request.log.error({ cause: causeOf(error) }, 'a tail failed');
      }
      opened.stream?.end();
      return reply;
    },
  );
}

async function serveEventStream(
  request: FastifyRequest,
  reply: FastifyReply,
  mesh: Mesh,
  clientId: string,
) {
  const opened: { events?: EventStream } = {};
  const stream = await mesh.consuming.openStream(contextOf(request), clientId, {
    usesCredit: false,
    window: () => (opened.events && !opened.events.isBackedUp ? Infinity : 0),
    deliver: (batch) =>
      opened.events?.write(entriesOf(batch).flatMap((entry) => ['data: ', ...entry, '\n\n'])),
    end: () => opened.events?.end(),
  });
  opened.events = new EventStream(reply, () => stream.refresh());
  opened.events.write([': connected\n\n']);
  if (request.socket.destroyed) void stream.close(false);
  reply.raw.once('close', () => void stream.close(true));
  stream.refresh();
  return reply;
}
