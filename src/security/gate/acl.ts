import { groupBy } from '../../lib/collections.js';
import { agentOfTopic, type AgentOwner, mayMatchInbox } from '../../model/agents/agent.js';
import type { AclRule, Principal } from '../../model/gate-rules.js';
import { type Identity, isAnonymous } from '../../model/identity.js';
import { isWildcard, matchesTopic, originOfDeadLetters } from '../../model/names.js';

export type AclAction = Exclude<AclRule['action'], 'ANY'>;

type ListedPrincipal = Pick<Principal, 'name' | 'tenant' | 'roles' | 'scopes'>;

export interface AclRules {
  readonly acl?: readonly AclRule[];
  readonly principals?: readonly ListedPrincipal[];
  /** Callers need a credential, and so can be told apart. */
  readonly isClosed?: boolean;
}

export interface AgentOwners {
  agentOwner(tenant: string, name: string): AgentOwner | undefined;
}

/** A rule for an action also covers the one that is a part of it. */
const PART_OF: Partial<Record<AclAction, AclAction>> = { REQUEST: 'PUBLISH', ACK: 'SUBSCRIBE' };

/**
 * The highest priority decides, DENY wins a tie, and no match denies. With no list, all is allowed
 * but the inboxes of others' agents.
 */
export class Acl {
  /** With no list in a closed mesh, each agent is its owner's alone. */
  readonly guardsAgents: boolean;
  readonly #isClosed: boolean;
  readonly #owners: AgentOwners | undefined;
  readonly #rules: readonly AclRule[] | undefined;
  readonly #principals: Map<string, ListedPrincipal[]>;

  constructor({ acl: rules, principals = [], isClosed = false }: AclRules, owners?: AgentOwners) {
    this.guardsAgents = isClosed && !rules;
    this.#isClosed = isClosed;
    this.#owners = owners;
    this.#principals = groupBy(principals, ({ tenant, name }) => `${tenant} ${name}`);
    const rankOf = ({ effect }: AclRule) => (effect === 'DENY' ? 0 : 1);
    this.#rules = rules?.toSorted((a, b) => b.priority - a.priority || rankOf(a) - rankOf(b));
  }

  /** For an identity that was stored some time ago. A principal that is no longer listed may read nothing. */
  stillLetsRead(who: Identity | null, topic: string): boolean {
    return this.whyRevoked(who, 'SUBSCRIBE', topic, -Infinity) === undefined;
  }

  /**
   * Why an identity that was stored some time ago may not do this any more, if it may not. It
   * outlives its token, or the open mesh that asked for none, only as a listed principal or by a
   * rule that allows it by its very name.
   */
  whyRevoked(
    who: Identity | null,
    action: AclAction,
    resource: string,
    nowMs: number,
  ): string | undefined {
    if (!who) return undefined;
    const refusal = this.refusalOf(action);
    const isAnonymousInClosedMesh = this.#isClosed && isAnonymous(who);
    const hasExpired = nowMs >= (isAnonymousInClosedMesh ? 0 : (who.expiresAtMs ?? Infinity));
    if (!who.isListed && !hasExpired)
      return this.allows(who, action, resource) ? undefined : refusal;

    const entries = this.#principals.get(`${who.tenant} ${who.principal}`);
    if (entries) {
      const allows = ({ roles, scopes }: ListedPrincipal) =>
        this.allows({ ...who, roles, scopes }, action, resource);
      return entries.some(allows) ? undefined : refusal;
    }
    if (who.isListed) return 'it is not among the configured principals';
    const isNamed = this.#rules?.some(
      (rule) => namesExactly(rule, who) && grants(rule, who, action, resource),
    );
    if (!isNamed)
      return isAnonymousInClosedMesh
        ? 'it came in while the mesh was open'
        : 'its token has expired';
    return this.allows(who, action, resource) ? undefined : refusal;
  }

  /**
   * A null `who` is an operator. A pattern is allowed if it could reach any topic that is; each
   * topic is then judged by itself, before anything is read from it.
   */
  allows(who: Identity | null, action: AclAction, resource: string): boolean {
    if (!who) return true;
    if (!this.#rules) return !this.guardsAgents || action === 'A2A' || this.#isOwn(who, resource);
    if (isWildcard(resource))
      return this.#rules.some((rule) => grants(rule, who, action, resource));
    const deciding = this.#rules.find(
      (rule) => covers(rule, resource) && concerns(rule, who, action),
    );
    return deciding?.effect === 'ALLOW';
  }

  /** Whether some principal may be kept from a topic that the pattern matches. */
  mayRestrict(pattern: string): boolean {
    return this.#rules !== undefined || mayMatchInbox(pattern);
  }

  /** What to tell a caller whom `allows` has refused. */
  refusalOf(action: AclAction): string {
    return this.#rules
      ? `the ACL does not allow ${action} on this topic`
      : "an agent's inbox is only for the principal that has registered the agent";
  }

  /** What the list says of a pattern: allowed only if each topic that it could ever reach is. */
  allowsAll(who: Identity, action: AclAction, resource: string): boolean {
    if (!this.#rules) return true;
    if (!isWildcard(resource)) return this.allows(who, action, resource);
    const start = resource.slice(0, resource.indexOf('+'));
    const decides = ({ effect, resource: own }: AclRule) =>
      effect === 'DENY' ? overlaps(own, resource) : own.endsWith('*') && matches(own, start);
    const deciding = this.#rules.find((rule) => concerns(rule, who, action) && decides(rule));
    return deciding?.effect === 'ALLOW';
  }

  /** True too for any topic that is no agent's. */
  #isOwn({ tenant, principal }: Identity, topic: string): boolean {
    const agent = agentOfTopic(topic);
    return agent === undefined || this.#owners?.agentOwner(tenant, agent)?.principal === principal;
  }
}

function matches(pattern: string, text: string): boolean {
  return pattern.endsWith('*') ? text.startsWith(pattern.slice(0, -1)) : text === pattern;
}

/** Dead letters are copies, so what denies a topic denies them too. */
function covers(rule: AclRule, topic: string): boolean {
  if (matches(rule.resource, topic)) return true;
  const origin = rule.effect === 'DENY' ? originOfDeadLetters(topic) : undefined;
  return origin !== undefined && covers(rule, origin);
}

/** For a pattern, whether the rule allows any topic that it could reach. */
function grants(rule: AclRule, who: Identity, action: AclAction, resource: string): boolean {
  const reaches = isWildcard(resource) ? overlaps : matches;
  return rule.effect === 'ALLOW' && concerns(rule, who, action) && reaches(rule.resource, resource);
}

/** Roles and scopes come from a token, and `*` stands for anyone who has one. */
function namesExactly({ principal }: AclRule, who: Identity): boolean {
  return principal === who.principal && !/^(?:role|scope):|\*$/.test(principal);
}

function concerns(rule: AclRule, who: Identity, action: AclAction): boolean {
  const isAction =
    rule.action === 'ANY' || rule.action === action || rule.action === PART_OF[action];
  return isAction && (rule.tenant ?? who.tenant) === who.tenant && names(rule.principal, who);
}

function names(pattern: string, { principal, roles, scopes }: Identity): boolean {
  if (pattern.startsWith('role:')) return roles.some((role) => matches(pattern, `role:${role}`));
  if (pattern.startsWith('scope:')) return scopes.some((own) => matches(pattern, `scope:${own}`));
  return matches(pattern, principal);
}

/** Whether some topic fits both a rule's resource and a subscription's pattern. */
function overlaps(resource: string, pattern: string): boolean {
  if (!resource.endsWith('*')) return matchesTopic(pattern, resource);
  const wanted = pattern.split('/');
  const levels = resource.slice(0, -1).split('/');
  return levels.every((level, index) => {
    const own = wanted[index];
    return own === '+' || (index < levels.length - 1 ? own === level : own?.startsWith(level));
  });
}
