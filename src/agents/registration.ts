import { isDeepStrictEqual } from 'node:util';
import { isRedacted } from '../lib/redact-url.js';
import {
  type Agent,
  type AgentOptions,
  type Card,
  CARD_BYTES_MAX,
  inboxOf,
  type SessionRegistration,
} from '../model/agents/agent.js';
import { MeshError } from '../model/errors.js';
import { checkLabel } from '../model/names.js';
import { useTopic } from '../publishing/topics.js';
import { checkUrl } from '../security/egress-policy.js';
import type { RequestContext } from '../security/gate/index.js';
import { checkHeaders } from '../security/headers.js';
import type { AgentDependencies } from './dependencies.js';
import { claimName } from './ownership.js';
import { toJsonText } from './packing.js';

const AGENTS_MAX = 10_000;

export interface Registration {
  readonly name: string;
  readonly card: Card;
  readonly url?: string;
  readonly options?: AgentOptions;
  /** The principal to whom an operator gives the agent. */
  readonly owner?: string;
  readonly unit?: readonly [string, string];
  readonly sessions?: SessionRegistration;
}

/** Checks a registration, claims its name, makes its inbox and stores its card. */
export async function storeAgent(
  deps: AgentDependencies,
  context: RequestContext,
  registration: Registration,
): Promise<void> {
  const { registry, limits } = deps;
  const { tenant } = context;
  const { name, url = null, options = {}, unit = null, sessions, owner } = registration;
  if (owner !== undefined) checkLabel(owner, 'mesh.owner');
  if (!context.isOperator && (owner ?? context.principal) !== context.principal)
    throw new MeshError('FORBIDDEN', 'forbidden: only an operator may give an agent to another');
  if (url !== null) checkUrl(deps.egress, url);
  if (url !== null && isRedacted(url))
    throw new MeshError('INVALID_REQUEST', 'url lacks its path; give the whole URL');
  checkHeaders(options.headers ?? {}, 'mesh.headers');
  const card = toJsonText(registration.card, 'the card', {
    ...limits,
    eventBytes: CARD_BYTES_MAX,
  });
  const agent = {
    tenant,
    name,
    card,
    url,
    options,
    unit,
    registeredBy: context.subject?.principal ?? null,
    ...(url !== null && context.owner && { urlSetBy: context.owner }),
    ...(sessions && { sessions }),
  };

  const isNew = !(await registry.find(tenant, name));
  if (isNew && registry.agents(tenant).length >= AGENTS_MAX)
    throw new MeshError('INVALID_REQUEST', `there are ${AGENTS_MAX} agents already; delete some`);
  await claimName(deps, context, name, owner);
  if (!sessions) await useTopic({ ...deps, autoCreate: true }, tenant, inboxOf(name));
  await registry.change(tenant, name, (current) => {
    const described = current?.url === url && current.described;
    const headers = options.headers ?? headersKept(current, url, context);
    const next = {
      ...agent,
      ...(described && { described }),
      ...(headers && { options: { ...options, headers } }),
    };
    return isDeepStrictEqual(current, next) ? current : next;
  });
}

/** As for a webhook, stored headers stay for the same origin, and only for whoever set them or an operator. */
function headersKept(current: Agent | undefined, url: string | null, by: RequestContext) {
  if (!current?.url || url === null || new URL(current.url).origin !== new URL(url).origin)
    return undefined;
  const isOwn = by.isOperator || current.urlSetBy?.principal === by.principal;
  return isOwn ? current.options.headers : undefined;
}
