import { hash } from 'node:crypto';
import { invalidConfig } from '../../model/errors.js';
import type { GateRules, Principal } from '../../model/gate-rules.js';
import { DEFAULT_TENANT } from '../../model/names.js';
import type { Claims } from './context.js';

export interface OperatorTokens {
  readonly adminToken?: string;
  readonly readOnlyToken?: string;
}

const NONE = Object.freeze([]);

const digestOf = (token: string) => hash('sha256', token);

/** The same rules, in the form in which they may be stored. */
export function withHashedTokens(rules: GateRules): GateRules {
  const principals = rules.principals?.map(({ token, ...rest }) =>
    token === undefined ? rest : { ...rest, tokenSha256: digestOf(token) },
  );
  return { ...rules, ...(principals && { principals }) };
}

/**
 * The configured tokens and certificates. A token is looked up by its digest, so the time that
 * this takes says nothing of how close a guess was.
 */
export class Keyring {
  readonly hasOperators: boolean;
  readonly #byCredentialId = new Map<string, Claims>();

  constructor(principals: readonly Principal[], { adminToken, readOnlyToken }: OperatorTokens) {
    const operators = [
      ['admin', adminToken],
      ['viewer', readOnlyToken],
    ] as const;
    for (const [kind, token] of operators) {
      if (token === undefined) continue;
      const identity = { tenant: DEFAULT_TENANT, principal: kind, roles: NONE, scopes: NONE };
      this.#add({
        ...identity,
        kind,
        credentialId: `token ${digestOf(token)}`,
        expiresAtMs: Infinity,
      });
    }
    this.hasOperators = this.#byCredentialId.size > 0;
    for (const principal of principals) this.#add(claimsOf(principal));
  }

  byToken(token: string): Claims | undefined {
    return this.#byCredentialId.get(`token ${digestOf(token)}`);
  }

  byCommonName(commonName: string): Claims | undefined {
    return this.#byCredentialId.get(`certificate ${commonName}`);
  }

  /** A principal may have several credentials, as while one replaces another. */
  named(kind: Claims['kind'], principal: string): Claims[] {
    return [...this.#byCredentialId.values()].filter(
      (claims) => claims.kind === kind && claims.principal === principal,
    );
  }

  #add(claims: Claims & { credentialId: string }): void {
    const other = this.#byCredentialId.get(claims.credentialId);
    if (other) {
      const names = [other, claims].map(({ principal }) => JSON.stringify(principal));
      throw invalidConfig(`${names.join(' and ')} have the same credential`);
    }
    this.#byCredentialId.set(claims.credentialId, claims);
  }
}

function claimsOf(given: Principal): Claims & { credentialId: string } {
  const { name, tenant, token, tokenSha256, commonName = '' } = given;
  const digest = token === undefined ? tokenSha256?.toLowerCase() : digestOf(token);
  return {
    kind: 'principal',
    tenant,
    principal: name,
    roles: Object.freeze([...given.roles]),
    scopes: Object.freeze([...given.scopes]),
    credentialId: digest === undefined ? `certificate ${commonName}` : `token ${digest}`,
    expiresAtMs: Infinity,
  };
}
