import { z } from 'zod';
import { TENANT_NAME, TENANT_NAME_RULE } from './identity.js';
import { DEFAULT_TENANT } from './names.js';

// The rules of the gate, as the config file and the admin API both take them.

export const tenantName = z.string().regex(TENANT_NAME, TENANT_NAME_RULE);
export const token = z.string().regex(/^[!-~]+$/, 'must be printable ASCII without spaces');

/** What `sha256sum` prints for a variable that is not set. */
const DIGEST_OF_NOTHING = 'e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855';

const label = z.string().min(1).max(255);
const pattern = label.regex(/^[^*]*\*?$/, "may hold a '*' only at its end");
const limit = z.int().min(0).optional();

const principal = z
  .strictObject({
    name: label,
    tenant: tenantName.default(DEFAULT_TENANT),
    token: token.optional(),
    tokenSha256: z
      .string()
      .regex(/^[0-9a-f]{64}$/i, 'must be 64 hexadecimal digits')
      .refine((digest) => digest.toLowerCase() !== DIGEST_OF_NOTHING, 'is that of an empty token')
      .optional(),
    commonName: label.optional(),
    roles: z.array(label).default([]),
    scopes: z.array(label).default([]),
  })
  .refine(
    (given) => [given.token, given.tokenSha256, given.commonName].filter(Boolean).length === 1,
    'must have exactly one of token, tokenSha256 and commonName',
  );

const aclRule = z.strictObject({
  principal: pattern,
  tenant: tenantName.optional(),
  resource: pattern.regex(/^[^+]*$/, "must not hold '+'; end it in '*' to cover many topics"),
  action: z.enum(['PUBLISH', 'REQUEST', 'SUBSCRIBE', 'ACK', 'CONNECTOR', 'A2A', 'ANY']),
  effect: z.enum(['ALLOW', 'DENY']),
  priority: z.int().default(0),
});

const quota = z.strictObject({
  CONNECTIONS: limit,
  SUBSCRIPTIONS: limit,
  THROUGHPUT: limit,
  BACKLOG: limit,
});

/** A list whose every line is commented out reads as null, and must not open the gate. */
const list = <Item extends z.ZodType>(item: Item) =>
  z.preprocess((value: z.input<Item>[] | null) => value ?? [], z.array(item)).optional();

export const gateRules = z.strictObject({
  principals: list(principal),
  acl: list(aclRule),
  quotas: z.record(z.union([tenantName, z.literal('*')]), quota).optional(),
});

export type GateRules = z.output<typeof gateRules>;
export type Principal = z.output<typeof principal>;
export type AclRule = z.output<typeof aclRule>;
export type QuotaResource = keyof z.output<typeof quota>;
