import { MeshError } from '../../model/errors.js';
import { TENANT_NAME, TENANT_NAME_RULE } from '../../model/identity.js';
import { DEFAULT_TENANT, TICKET_PREFIX } from '../../model/names.js';
import {
  type Authenticated,
  type Claims,
  invalidCredential,
  isOperator,
  type Presented,
} from './context.js';
import type { GateDependencies, GateSettings } from './dependencies.js';
import type { VerifyJwt } from './jwt.js';
import { Keyring } from './keyring.js';
import { readTicket } from './tickets.js';

const BEARER = /^Bearer +/i;
const JWT_FORM = /^[\w-]+\.[\w-]+\.[\w-]*$/;

const ANONYMOUS: Claims = {
  kind: 'anonymous',
  tenant: DEFAULT_TENANT,
  principal: 'anonymous',
  roles: Object.freeze([]),
  scopes: Object.freeze([]),
  expiresAtMs: Infinity,
  credentialId: null,
};

export const ONLY_OPERATORS =
  'this mesh listens beyond loopback and has no credentials configured, so it takes only the admin token; ' +
  'set security.gate.principals or jwt, or start it with --open to let anyone in';

/** Finds out who a caller is. It answers without a promise where it can, which is the usual case. */
export class Authenticator {
  /** Callers other than the operators have been given a way to prove who they are. */
  readonly hasCredentials: boolean;
  /** Everybody may come in. */
  readonly isOpen: boolean;
  readonly #deps: GateDependencies;
  readonly #keyring: Keyring;
  readonly #verifyJwt: VerifyJwt | undefined;

  constructor(deps: GateDependencies, settings: GateSettings) {
    const { principals, staysClosed, verifyJwt } = settings;
    this.#deps = deps;
    this.#keyring = new Keyring(principals ?? [], settings);
    this.#verifyJwt = verifyJwt;
    this.hasCredentials =
      !!principals || !!verifyJwt || !!deps.filters?.some((filter) => !!filter.authenticate);
    this.isOpen = !this.hasCredentials && !staysClosed;
  }

  operator(presented: Presented): Claims {
    if (!this.#keyring.hasOperators) {
      throw new MeshError('ADMIN_LOCKED', 'admin_locked: start the server with --admin-token');
    }
    const claims = this.#configured(presented);
    if (claims && isOperator(claims)) return claims;
    throw new MeshError(
      'UNAUTHORIZED',
      "unauthorized: send the admin token as 'Authorization: Bearer <token>'",
    );
  }

  /** `isRecheck` is for a caller who is in already, and whose ticket need not be fresh. */
  anyone(presented: Presented, isRecheck = false): Claims | Promise<Claims> {
    const token = presented.credential?.replace(BEARER, '');
    const claims = this.#configured(presented);
    if (claims) return claims;
    if (token?.startsWith(TICKET_PREFIX)) return this.#byTicket(token, isRecheck);
    if (this.isOpen) return ANONYMOUS;
    if (!this.hasCredentials) throw new MeshError('UNAUTHORIZED', ONLY_OPERATORS);
    return this.#byOthers(presented, token);
  }

  #configured({ credential, commonName, tenant }: Presented): Claims | undefined {
    const keyring = this.#keyring;
    if (!credential) return commonName === undefined ? undefined : keyring.byCommonName(commonName);
    const claims = keyring.byToken(credential.replace(BEARER, ''));
    if (!claims || !isOperator(claims)) return claims;
    if (!BEARER.test(credential)) return undefined;
    if (tenant === undefined) return claims;
    if (TENANT_NAME.test(tenant)) return { ...claims, tenant };
    throw new MeshError('INVALID_NAME', `tenant ${TENANT_NAME_RULE}`);
  }

  async #byTicket(ticket: string, isRecheck: boolean): Promise<Claims> {
    const { clock, shared } = this.#deps;
    const claims = readTicket(await shared.ticketKey(), ticket, this.#keyring);
    if (!claims || (claims.kind === 'anonymous' && !this.isOpen)) throw invalidCredential();
    // A JWT behind a ticket cannot be checked again, so only the ticket's own time vouches for it.
    const mayStay = isRecheck && (claims.credentialId !== null || claims.kind === 'anonymous');
    const untilMs = Math.min(claims.expiresAtMs, mayStay ? Infinity : claims.usableUntilMs);
    if (clock.wallMs() >= untilMs) throw invalidCredential('the ticket has expired');
    return claims;
  }

  async #byOthers(presented: Presented, token: string | undefined): Promise<Claims> {
    const verifyJwt = this.#verifyJwt;
    let refusal = token
      ? invalidCredential()
      : new MeshError('UNAUTHORIZED', "missing credential: send 'Authorization: Bearer <token>'");
    try {
      if (verifyJwt && token && JWT_FORM.test(token)) return this.#accept(await verifyJwt(token));
    } catch (error) {
      if (!(error instanceof MeshError)) throw error;
      refusal = error;
    }
    for (const filter of this.#deps.filters ?? []) {
      const found = await filter.authenticate?.(presented);
      if (found) return this.#accept(found);
    }
    throw refusal;
  }

  #accept(found: Authenticated): Claims {
    const { tenant, principal, roles = [], scopes = [], expiresAtMs = Infinity } = found;
    if (!TENANT_NAME.test(tenant)) throw invalidCredential(`its tenant ${TENANT_NAME_RULE}`);
    if (this.#deps.clock.wallMs() >= expiresAtMs) throw invalidCredential('it has expired');
    return {
      kind: 'principal',
      tenant,
      principal,
      roles: Object.freeze([...roles]),
      scopes: Object.freeze([...scopes]),
      expiresAtMs,
      credentialId: null,
    };
  }
}
