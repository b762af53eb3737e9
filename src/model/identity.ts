/** Who a caller is. Plain data: a subscription remembers who set its webhook. */
export interface Identity {
  readonly tenant: string;
  readonly principal: string;
  readonly roles: readonly string[];
  readonly scopes: readonly string[];
}

export const TENANT_NAME = /^[\w.-]{1,64}$/;
export const TENANT_NAME_RULE = 'must be 1 to 64 letters, digits, dots, dashes or underscores';
