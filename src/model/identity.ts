/** Who a caller is. Plain data: a subscription remembers who made it. */
export interface Identity {
  readonly tenant: string;
  readonly principal: string;
  readonly roles: readonly string[];
  readonly scopes: readonly string[];
  /** It is one of the configured principals, so its entry there has the last word. */
  readonly isListed?: boolean;
}

export const TENANT_NAME = /^[\w.-]{1,64}$/;
export const TENANT_NAME_RULE = 'must be 1 to 64 letters, digits, dots, dashes or underscores';
