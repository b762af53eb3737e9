import { ignore } from '../../lib/async.js';
import { causeOf } from '../../lib/logger.js';
import { agentOfTopic } from '../../model/agents/agent.js';
import { isTransient, MeshError } from '../../model/errors.js';
import type { GateRules } from '../../model/gate-rules.js';
import { Acl } from './acl.js';
import { type Decision, outcomeOf, toRecord } from './audit.js';
import { Authenticator } from './authenticator.js';
import { objectionTo } from './authorize.js';
import { charge, type Holds, releaseAll } from './charging.js';
import {
  type Access,
  type Charge,
  type Presented,
  Proof,
  RequestContext,
  type Claims,
  type TicketScope,
} from './context.js';
import type { GateDependencies, GateSettings } from './dependencies.js';
import { checkSignatures } from './event-signature.js';
import { Grant } from './grant.js';
import { Keyring } from './keyring.js';
import { type QuotaManager, RuledQuotas } from './quotas.js';
import { writeTicket } from './tickets.js';

export type {
  Access,
  Charge,
  Operation,
  Presented,
  RequestContext,
  TicketScope,
} from './context.js';
export type { GateDependencies, GateSettings, SharedPolicy } from './dependencies.js';
export type { Grant } from './grant.js';

const CONNECTION: Charge = { resource: 'CONNECTIONS', amount: 1 };

/** One edition of the rules, ready for use. */
interface Edition {
  readonly rules: GateRules;
  readonly authenticator: Authenticator;
  readonly acl: Acl;
  readonly quotas: QuotaManager;
}

/**
 * The one check that every operation passes before it touches storage: authentication, signature,
 * ACL, quota and audit, in that order.
 */
export class Gate {
  readonly #deps: GateDependencies;
  readonly #passes = new Set<Grant>();
  readonly #listeners: (() => void)[] = [];
  #settings: GateSettings;
  #edition: Edition;
  #editions = 0;

  constructor(deps: GateDependencies, settings: GateSettings) {
    this.#deps = deps;
    this.#settings = settings;
    this.#edition = this.#compile(settings, deps.shared.rules);
  }

  get isOpen(): boolean {
    return this.#edition.authenticator.isOpen;
  }

  get hasCredentials(): boolean {
    return this.#edition.authenticator.hasCredentials;
  }

  get rules(): GateRules {
    return this.#edition.rules;
  }

  get settings(): GateSettings {
    return this.#settings;
  }

  get acl(): Acl {
    return this.#edition.acl;
  }

  /** Whether the topic of an access can make a difference. */
  get judgesTopics(): boolean {
    const { filters = [] } = this.#deps;
    const hasRules = this.rules.acl !== undefined || this.acl.guardsAgents;
    return hasRules || filters.some((filter) => 'check' in filter);
  }

  /** What would be in force with other settings or shared rules. Throws if they do not fit. */
  vet({ settings = this.#settings, shared = this.#deps.shared.rules }) {
    const { rules, authenticator } = this.#compile(settings, shared);
    return { rules, isOpen: authenticator.isOpen, hasCredentials: authenticator.hasCredentials };
  }

  /** Takes up new settings, or a change in the shared rules. If it throws, nothing has changed. */
  reload(settings = this.#settings): void {
    this.#edition = this.#compile(settings, this.#deps.shared.rules);
    this.#settings = settings;
    this.#editions += 1;
    for (const listener of this.#listeners) listener();
    for (const pass of this.#passes) void this.#review(pass);
  }

  /** Checks again what is open on an agent's inbox, after an agent has changed hands. */
  reviewInboxes(): void {
    if (!this.acl.guardsAgents) return;
    for (const pass of this.#passes)
      if (agentOfTopic(pass.access.topic ?? '') !== undefined) void this.#review(pass);
  }

  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  /** Authentication by itself, so that a stranger is refused before its request is read. */
  identify(presented: Presented, asOperator: boolean): RequestContext | Promise<RequestContext> {
    const { authenticator } = this.#edition;
    const edition = this.#editions;
    const admit = (claims: Claims) => new RequestContext(new Proof(presented, claims, edition));
    const refuse = (error: unknown) =>
      this.#refuse({ presented, access: { action: 'authenticate' } }, error);
    try {
      const found = asOperator
        ? authenticator.operator(presented)
        : authenticator.anyone(presented);
      return found instanceof Promise ? found.then(admit, refuse) : admit(found);
    } catch (error) {
      return refuse(error);
    }
  }

  /** Resolves to the function to call when the operation is over, if it was charged for. */
  async check(context: RequestContext, access: Access): Promise<() => void> {
    const holds = await this.#check(context, access);
    return () => releaseAll(holds);
  }

  async checkAdmin(context: RequestContext, access: Omit<Access, 'operation'>): Promise<void> {
    await this.#check(context, { operation: 'ADMIN', ...access });
  }

  /** The same check for what stays open. It counts as a connection, and is checked again as needed. */
  async open(context: RequestContext, access: Access): Promise<Grant> {
    const edition = this.#editions;
    const own = context.isOperator ? [] : [CONNECTION];
    const charges = async () => [...own, ...((await access.charges?.()) ?? [])];
    const holds = await this.#check(context, { ...access, charges });
    releaseAll(holds, CONNECTION);
    const { clock } = this.#deps;
    const pass: Grant = new Grant(context, { ...access, events: undefined }, () => {
      this.#passes.delete(pass);
      cancel();
      releaseAll(holds);
    });
    const { expiresAtMs } = context.proof.claims;
    const expire = () =>
      this.#withdraw(pass, new MeshError('UNAUTHORIZED', 'invalid credential: it has expired'));
    const cancel =
      expiresAtMs === Infinity ? ignore : clock.after(expiresAtMs - clock.now(), expire);
    this.#passes.add(pass);
    if (edition !== this.#editions) void this.#review(pass);
    return pass;
  }

  /** A ticket can do only what its issuer can at the time of use, so there is little to check now. */
  async issueTicket(context: RequestContext, ticket: TicketScope, ttlMs: number) {
    const { clock, shared } = this.#deps;
    const { claims } = context.proof;
    const { topic, clientId, publish } = ticket;
    const operation = publish ? 'PUBLISH' : 'SUBSCRIBE';
    const isRead = !publish && clientId === undefined;
    await this.check(context, { operation, action: 'ticket', topic, clientId, isRead });
    const usableUntilMs = Math.min(clock.now() + ttlMs, claims.expiresAtMs);
    const text = writeTicket(await shared.ticketKey(), claims, { ticket, usableUntilMs });
    return { text, usableUntilMs };
  }

  async #check(context: RequestContext, access: Access): Promise<Holds> {
    const { presented, claims } = context.proof;
    const holds: Holds = new Map();
    try {
      await this.#permit(context, access);
      if (access.charges)
        await charge({ ...this.#deps, quotas: this.#edition.quotas }, context, access, holds);
    } catch (error) {
      releaseAll(holds);
      this.#refuse({ presented, claims, access }, error);
    }
    this.#note({ presented, claims, access });
    return holds;
  }

  async #permit(context: RequestContext, access: Access): Promise<void> {
    const { clock, shared, filters = [] } = this.#deps;
    const { proof, tenant } = context;
    const { claims } = proof;
    const { events, clientId } = access;
    while (proof.edition !== this.#editions) await this.#authenticateAgain(proof);
    if (clock.now() >= claims.expiresAtMs) {
      throw new MeshError('UNAUTHORIZED', 'invalid credential: it has expired');
    }
    const { signature } = this.#settings;
    if (events && signature && !context.isOperator) checkSignatures(events, signature);

    const owner =
      clientId === undefined || this.isOpen ? undefined : shared.ownerOf(tenant, clientId);
    let objection = objectionTo(access, claims, this.acl, owner);
    if (access.objection) objection ??= await access.objection();
    for (const filter of filters) {
      objection ??= await filter.check?.(new RequestContext(proof, access.operation), access);
    }
    if (objection !== undefined) throw new MeshError('FORBIDDEN', `forbidden: ${objection}`);
  }

  /** A context never changes, so a caller whose roles have changed must come again. */
  async #authenticateAgain(proof: Proof): Promise<void> {
    const edition = this.#editions;
    const now = await this.#edition.authenticator.anyone(proof.presented, true);
    const essence = ({ kind, tenant, principal, roles, scopes }: Claims) =>
      JSON.stringify([kind, tenant, principal, roles, scopes]);
    if (essence(now) !== essence(proof.claims)) {
      throw new MeshError(
        'UNAUTHORIZED',
        'invalid credential: its terms have changed; connect again',
      );
    }
    proof.edition = edition;
  }

  /** Whatever cannot be shown to be allowed is ended, and its caller may come again. */
  async #review(pass: Grant): Promise<void> {
    await this.#permit(pass.context, pass.access).catch((error: unknown) => {
      const isVerdict = error instanceof MeshError && !isTransient(error);
      this.#withdraw(pass, isVerdict ? error : new MeshError('UNAVAILABLE', 'connect again'));
    });
  }

  #withdraw(pass: Grant, refusal: MeshError): void {
    if (!this.#passes.has(pass)) return;
    const { presented, claims } = pass.context.proof;
    this.#note({ presented, claims, access: pass.access, refusal });
    pass.withdraw(refusal);
  }

  #refuse(decision: Decision, error: unknown): never {
    const refusal =
      error instanceof MeshError ? error : new MeshError('INTERNAL', 'the check failed');
    this.#note({ ...decision, refusal });
    throw error;
  }

  #note(decision: Decision): void {
    const { clock, meter, audit, logger } = this.#deps;
    meter.count('gate_decisions', {
      tenant: decision.claims?.tenant ?? '',
      operation: decision.access.operation ?? '',
      outcome: outcomeOf(decision),
    });
    if (!audit) return;
    new Promise((resolve) => resolve(audit.record(toRecord(decision, clock.now())))).catch(
      (error: unknown) => {
        meter.count('audit_records_lost', {});
        logger.debug({ cause: causeOf(error) }, 'an audit record was lost');
      },
    );
  }

  #compile(settings: GateSettings, overrides: GateRules): Edition {
    const { clock, usage, shared, filters = [] } = this.#deps;
    const {
      principals = settings.principals,
      acl = settings.acl,
      quotas = settings.quotas,
    } = overrides;
    const authenticator = new Authenticator({
      clock,
      filters,
      keyring: new Keyring(principals ?? [], settings),
      listsPrincipals: principals !== undefined,
      staysClosed: settings.staysClosed ?? false,
      verifyJwt: settings.verifyJwt,
      ticketKey: () => shared.ticketKey(),
    });
    return {
      rules: { principals, acl, quotas },
      authenticator,
      acl: new Acl({ acl, principals, isClosed: !authenticator.isOpen }, this.#deps.owners),
      quotas: this.#deps.quotas ?? new RuledQuotas(quotas, usage),
    };
  }
}
