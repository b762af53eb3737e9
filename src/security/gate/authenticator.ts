import type { Clock } from '../../lib/clock.js';
import { MeshError } from '../../model/errors.js';
import { TENANT_NAME, TENANT_NAME_RULE } from '../../model/identity.js';
import { DEFAULT_TENANT, TICKET_PREFIX } from '../../model/names.js';
import {
  type Authenticated,
  type GateFilter,
  isOperator,
  type Presented,
  type Standing,
} from './context.js';
import type { VerifyJwt } from './jwt.js';
import type { Keyring } from './keyring.js';
import { readTicket } from './tickets.js';

const BEARER = /^Bearer +/i;
const JWT_FORM = /^[\w-]+\.[\w-]+\.[\w-]*$/;

const ANONYMOUS: Standing = {
  kind: 'anonymous',
  tenant: DEFAULT_TENANT,
  principal: 'anonymous',
  roles: Object.freeze([]),
  scopes: Object.freeze([]),
  expiresAtMs: Infinity,
  anchor: null,
};

export const ONLY_OPERATORS =
  'this mesh listens beyond loopback and has no credentials configured, so it takes only the admin token; ' +
  'set security.gate.principals or jwt, or start it with --open to let anyone in';

export interface AuthenticatorParts {
  readonly clock: Clock;
  readonly keyring: Keyring;
  readonly listsPrincipals: boolean;
  readonly staysClosed: boolean;
  readonly verifyJwt: VerifyJwt | undefined;
  readonly filters: readonly GateFilter[];
  readonly ticketKey: () => Promise<Uint8Array>;
}

const invalid = (cause = '') => new MeshError('UNAUTHORIZED', `invalid credential${cause}`);

/** Finds out who a caller is. Where it can it answers at once, since that is most of the time. */
export class Authenticator {
  /** Callers other than the operators have been given a way to prove who they are. */
  readonly hasCredentials: boolean;
  /** Everybody may come in. */
  readonly isOpen: boolean;
  readonly #parts: AuthenticatorParts;

  constructor(parts: AuthenticatorParts) {
    const { listsPrincipals, staysClosed, verifyJwt, filters } = parts;
    this.#parts = parts;
    this.hasCredentials =
      listsPrincipals || !!verifyJwt || filters.some((filter) => !!filter.authenticate);
    this.isOpen = !this.hasCredentials && !staysClosed;
  }

  operator(presented: Presented): Standing {
    if (!this.#parts.keyring.hasOperators) {
      throw new MeshError('ADMIN_LOCKED', 'admin_locked: start the server with --admin-token');
    }
    const standing = this.#configured(presented);
    if (standing && isOperator(standing)) return standing;
    throw new MeshError(
      'UNAUTHORIZED',
      "unauthorized: send the admin token as 'Authorization: Bearer <token>'",
    );
  }

  /** `isRecheck` is for a caller who is in already, and whose ticket need not be fresh. */
  anyone(presented: Presented, isRecheck = false): Standing | Promise<Standing> {
    const token = presented.credential?.replace(BEARER, '');
    const standing = this.#configured(presented);
    if (standing) return standing;
    if (token?.startsWith(TICKET_PREFIX)) return this.#byTicket(token, isRecheck);
    if (this.isOpen) return ANONYMOUS;
    if (!this.hasCredentials) throw new MeshError('UNAUTHORIZED', ONLY_OPERATORS);
    return this.#byOthers(presented, token);
  }

  #configured({ credential, commonName, tenant }: Presented): Standing | undefined {
    const { keyring } = this.#parts;
    if (!credential) return commonName === undefined ? undefined : keyring.byCommonName(commonName);
    const standing = keyring.byToken(credential.replace(BEARER, ''));
    if (!standing || !isOperator(standing)) return standing;
    if (!BEARER.test(credential)) return undefined;
    if (tenant === undefined) return standing;
    if (TENANT_NAME.test(tenant)) return { ...standing, tenant };
    throw new MeshError('INVALID_NAME', `tenant ${TENANT_NAME_RULE}`);
  }

  async #byTicket(ticket: string, isRecheck: boolean): Promise<Standing> {
    const { clock, keyring, ticketKey } = this.#parts;
    const standing = readTicket(await ticketKey(), ticket, keyring);
    if (!standing || (standing.kind === 'anonymous' && !this.isOpen)) throw invalid();
    // A JWT behind a ticket cannot be checked again, so only the ticket's own time vouches for it.
    const mayStay = isRecheck && (standing.anchor !== null || standing.kind === 'anonymous');
    const untilMs = Math.min(standing.expiresAtMs, mayStay ? Infinity : standing.usableUntilMs);
    if (clock.now() >= untilMs) throw invalid(': the ticket has expired');
    return standing;
  }

  async #byOthers(presented: Presented, token: string | undefined): Promise<Standing> {
    const { verifyJwt, filters } = this.#parts;
    let refusal = token
      ? invalid()
      : new MeshError('UNAUTHORIZED', "missing credential: send 'Authorization: Bearer <token>'");
    try {
      if (verifyJwt && token && JWT_FORM.test(token)) return this.#accept(await verifyJwt(token));
    } catch (error) {
      if (!(error instanceof MeshError)) throw error;
      refusal = error;
    }
    for (const filter of filters) {
      const found = await filter.authenticate?.(presented);
      if (found) return this.#accept(found);
    }
    throw refusal;
  }

  #accept(found: Authenticated): Standing {
    const { tenant, principal, roles = [], scopes = [], expiresAtMs = Infinity } = found;
    if (!TENANT_NAME.test(tenant)) throw invalid(`: its tenant ${TENANT_NAME_RULE}`);
    if (this.#parts.clock.now() >= expiresAtMs) throw invalid(': it has expired');
    return {
      kind: 'principal',
      tenant,
      principal,
      roles: Object.freeze([...roles]),
      scopes: Object.freeze([...scopes]),
      expiresAtMs,
      anchor: null,
    };
  }
}
