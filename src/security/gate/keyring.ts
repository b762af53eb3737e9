import { hash } from 'node:crypto';
import { invalidConfig } from '../../model/errors.js';
import type { GateRules, Principal } from '../../model/gate-rules.js';
import { DEFAULT_TENANT } from '../../model/names.js';
import type { Claims } from './context.js';

export interface OperatorTokens {
  readonly adminToken?: string;
  readonly readOnlyToken?: string;
}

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
    const operator = { tenant: DEFAULT_TENANT, roles: [], scopes: [] };
    if (adminToken !== undefined)
      this.#add('admin', { ...operator, name: 'admin', token: adminToken });
    if (readOnlyToken !== undefined)
      this.#add('viewer', { ...operator, name: 'viewer', token: readOnlyToken });
    this.hasOperators = this.#byCredentialId.size > 0;
    for (const principal of principals) this.#add('principal', principal);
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

  #add(kind: Claims['kind'], given: Principal): void {
    const { name, tenant, token, tokenSha256, commonName = '' } = given;
    const digest = token === undefined ? tokenSha256?.toLowerCase() : digestOf(token);
    const credentialId = digest === undefined ? `certificate ${commonName}` : `token ${digest}`;
    const other = this.#byCredentialId.get(credentialId);
    if (other) {
      const names = [other.principal, name].map((each) => JSON.stringify(each));
      throw invalidConfig(`${names.join(' and ')} have the same credential`);
    }
    this.#byCredentialId.set(credentialId, {
      kind,
      tenant,
      principal: name,
      roles: Object.freeze([...given.roles]),
      scopes: Object.freeze([...given.scopes]),
      credentialId,
      expiresAtMs: Infinity,
    });
  }
}
