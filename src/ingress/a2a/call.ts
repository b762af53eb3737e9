import { RequestMalformedError, VersionNotSupportedError } from '@a2a-js/sdk/errors';
import type { FastifyRequest } from 'fastify';
import type { Mesh, RequestContext } from '../../mesh/index.js';
import type { Agent } from '../../model/agents/agent.js';
import { contextOf, hangUpOf } from '../routing.js';
import { lastEventIdOf } from '../stream/sse.js';

export type Version = '1.0' | '0.3';

/** One request to one agent, whichever binding brought it. */
export interface A2aCall {
  readonly mesh: Mesh;
  readonly context: RequestContext;
  readonly agent: string;
  readonly version: Version;
  /** The URIs of the extensions that the caller says it supports. */
  readonly extensions: readonly string[];
  readonly lastEventId: number | undefined;
  readonly hangUp: AbortSignal;
}

export function callOf(mesh: Mesh, request: FastifyRequest, version: Version): A2aCall {
  const extensions =
    serviceParameter(request, 'a2a-extensions') ?? request.headers['x-a2a-extensions']?.toString();
  const lastId = lastEventIdOf(request);
  if (lastId !== undefined && !/^\d+$/.test(lastId))
    throw new RequestMalformedError('Last-Event-ID must be the id of an event of this task, or 0');
  return {
    mesh,
    context: contextOf(request),
    agent: (request.params as { agent: string }).agent,
    version,
    extensions: extensions?.split(',').map((uri) => uri.trim()) ?? [],
    lastEventId: lastId === undefined ? undefined : Number(lastId),
    hangUp: hangUpOf(request),
  };
}

/** Without its patch number. Undefined if the caller named none. */
export function askedVersionOf(request: FastifyRequest): string | undefined {
  return serviceParameter(request, 'a2a-version')?.replace(/^(\d+\.\d+)\.\d+$/, '$1');
}

export function versionOf(request: FastifyRequest, served: readonly Version[]) {
  const asked = askedVersionOf(request);
  const version = served.find((each) => each === asked);
  if (asked === undefined || version) return version;
  throw new VersionNotSupportedError(`A2A-Version must be ${served.join(' or ')} on this route`);
}

export function servesV03({ options }: Agent): boolean {
  return options.servesV03 ?? true;
}

export function checkVersion({ version }: A2aCall, agent: Agent): void {
  if (version === '0.3' && !servesV03(agent))
    throw new VersionNotSupportedError('this agent does not serve A2A 0.3; use 1.0');
}

/** It may come as a header or in the query, and in either its name may be in any case. */
function serviceParameter({ headers, query }: FastifyRequest, name: string): string | undefined {
  const inQuery = Object.entries(query as Record<string, string | string[]>).find(
    ([key]) => key.toLowerCase() === name,
  );
  return (headers[name] ?? inQuery?.[1])?.toString() || undefined;
}
