/** The principal of every caller in an open mesh. */
export const ANONYMOUS = 'anonymous';

/** Who a caller is. Plain data: a subscription remembers who made it. */
export interface Identity {
  readonly tenant: string;
  readonly principal: string;
  readonly roles: readonly string[];
  readonly scopes: readonly string[];
  /** It is one of the configured principals, so its entry there has the last word. */
  readonly isListed?: boolean;
  /** When the credential expires, if that is all that vouches for it, as with a JWT. */
  readonly expiresAtMs?: number;
}

/** Whether it came in with no credential, which only an open mesh allows. */
export function isAnonymous(who: Identity | null): boolean {
  return who?.principal === ANONYMOUS && !who.isListed && who.expiresAtMs === undefined;
}

/** For an identity that was stored without its expiry. Its token cannot be shown to be still good. */
export function withUnknownExpiry(who: Identity): Identity {
  return who.isListed || isAnonymous(who) ? who : { ...who, expiresAtMs: 0 };
}

export const TENANT_NAME = /^[\w.-]{1,64}$/;
export const TENANT_NAME_RULE = 'must be 1 to 64 letters, digits, dots, dashes or underscores';
