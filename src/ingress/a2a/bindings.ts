import { hash } from 'node:crypto';
import { A2AError, ContentTypeNotSupportedError } from '@a2a-js/sdk/errors';
import type { FastifyReply, FastifyRequest } from 'fastify';
import { z } from 'zod';
import { messageOf } from '../../lib/errors.js';
import { JsonNumber, toJson } from '../../lib/json/numbers.js';
import { isObject } from '../../lib/json/object.js';
import type { Mesh } from '../../mesh/index.js';
import { CONTENT_MEMBERS } from '../../model/agents/a2a.js';
import { MeshError } from '../../model/errors.js';
import { logIfBug, noteFailure } from '../failures.js';
import { parseJson } from '../json.js';
import { contextOf, sendJson } from '../routing.js';
import { EventStream } from '../stream/sse.js';
import { askedVersionOf, callOf, versionOf } from './call.js';
import { toCard } from './card.js';
import { envelopeError, type A2aFailure, failureOf } from './errors.js';
import { isOperation, type OperationName, OPERATIONS } from './operations.js';
import type { NumberedEvents } from './streams.js';

// HTTP around the operations: the card, JSON-RPC, and HTTP+JSON.

const CARD_MAX_AGE_SECONDS = 60;

/** A JSON-RPC id goes back as it came. */
const EXACT_MEMBERS = new Set([...CONTENT_MEMBERS, 'id']);

const rpcId = z.union([z.string(), z.number(), z.instanceof(JsonNumber)]).nullish();
const envelope = z.object({
  jsonrpc: z.literal('2.0'),
  id: rpcId,
  method: z.string().min(1),
  params: z.unknown().optional(),
});

/** How a binding wraps what an operation gives. */
interface Binding {
  result(result: unknown): unknown;
  failure(failure: A2aFailure): { status: number; body: object };
}

export const REST: Binding = { result: (result) => result, failure: ({ rest }) => rest };

export function rpcBinding(id: z.infer<typeof rpcId> = null): Binding {
  return {
    result: (result) => ({ jsonrpc: '2.0', id, result }),
    failure: ({ rpc: { status, error } }) => ({ status, body: { jsonrpc: '2.0', id, error } }),
  };
}

export async function answerCard(
  mesh: Mesh,
  instanceUrl: string,
  request: FastifyRequest,
  reply: FastifyReply,
): Promise<FastifyReply> {
  const agent = await mesh.agents.find(
    contextOf(request),
    (request.params as { agent: string }).agent,
  );
  const card = JSON.stringify(
    toCard(agent, {
      url: `${instanceUrl.replace(/\/+$/, '') || originOf(request)}/a2a/agents/${agent.name}`,
      needsCredential: !mesh.isOpen,
      mayBeV03: (askedVersionOf(request) ?? '0.3') === '0.3',
    }),
  );
  const etag = `"${hash('sha256', card, 'base64url')}"`;
  void reply.headers({
    etag,
    'cache-control': `${mesh.isOpen ? 'public' : 'private'}, max-age=${CARD_MAX_AGE_SECONDS}`,
    vary: [reply.getHeader('vary') ?? [], 'A2A-Version', 'Authorization'].flat().join(', '),
  });
  if (request.headers['if-none-match']?.includes(etag)) return reply.code(304).send();
  return reply.type('application/json; charset=utf-8').send(card);
}

function originOf({ protocol, host }: FastifyRequest): string {
  const url = `${protocol}://${host}`;
  if (URL.canParse(url)) return new URL(url).origin;
  throw new MeshError('INVALID_REQUEST', 'the Host header does not name a host');
}

export async function answerRpc(
  mesh: Mesh,
  request: FastifyRequest,
  reply: FastifyReply,
): Promise<FastifyReply> {
  let binding = rpcBinding();
  try {
    const body = bodyOf(request);
    binding = rpcBinding(isObject(body) ? rpcId.safeParse(body.id).data : null);
    const { method, params } = envelope.safeParse(body).data ?? {};
    if (method === undefined)
      throw envelopeError('INVALID_REQUEST', 'the body must be one JSON-RPC 2.0 request');
    // Only 0.3 has slashes in its methods.
    const version = versionOf(request, ['1.0', '0.3']) ?? (method.includes('/') ? '0.3' : '1.0');
    const call = callOf(mesh, request, version);
    let running: Promise<unknown> | undefined;
    if (version === '0.3') running = (await import('./v03.js')).run(call, method, params ?? {});
    else if (isOperation(method)) running = OPERATIONS[method](call, params ?? {});
    if (!running) throw envelopeError('METHOD_NOT_FOUND', `A2A ${version} has no such method`);
    return await answer(reply, binding, await running);
  } catch (error) {
    return fail(error, reply, binding);
  }
}

export async function answerRest(
  mesh: Mesh,
  operation: OperationName,
  request: FastifyRequest,
  reply: FastifyReply,
): Promise<FastifyReply> {
  const call = callOf(mesh, request, versionOf(request, ['1.0']) ?? '1.0');
  const hasBody = (request.body as Buffer).length > 0;
  const given = hasBody ? bodyOf(request) : request.query;
  if (!isObject(given)) throw new MeshError('INVALID_REQUEST', 'the body must be a JSON object');
  const params = { ...given, ...(request.params as object) };
  return answer(reply, REST, await OPERATIONS[operation](call, params));
}

/** As on the mesh's other routes, JSON is taken whatever its label, so that `curl -d` works. */
function bodyOf({ body, raw }: FastifyRequest): unknown {
  try {
    return parseJson(body as Buffer, 'the body', EXACT_MEMBERS);
  } catch (error) {
    const [type = 'json'] = raw.headersDistinct['content-type'] ?? [];
    if (/json|x-www-form-urlencoded/i.test(type))
      throw envelopeError('PARSE_ERROR', messageOf(error));
    throw new ContentTypeNotSupportedError('the body must be application/json');
  }
}

async function answer(reply: FastifyReply, binding: Binding, result: unknown) {
  if (!isStream(result)) return sendJson(reply, [toJson(binding.result(result))]);
  const stream = new EventStream(reply);
  try {
    for await (const { id, event } of result) {
      stream.write([`id: ${id}\ndata: ${toJson(binding.result(event))}\n\n`]);
      await stream.drained();
    }
  } catch (error) {
    logIfBug(reply.log, error, 'a stream failed');
    const { body } = binding.failure(failureOf(error));
    stream.write([`event: error\ndata: ${toJson(body)}\n\n`]);
  }
  // A task is small, so a slow reader is left to take the rest of it.
  stream.finish();
  return reply;
}

function isStream(result: unknown): result is NumberedEvents<unknown> {
  return isObject(result) && Symbol.asyncIterator in result;
}

export function fail(error: unknown, reply: FastifyReply, binding: Binding): FastifyReply {
  const known = error instanceof A2AError ? error : noteFailure(error, reply.request, reply);
  const { status, body } = binding.failure(failureOf(known));
  return sendJson(reply.code(status), [toJson(body)]);
}
