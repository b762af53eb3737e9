import { z } from 'zod';
import { gateRules, tenantName, token } from '../../model/gate-rules.js';
import { OUTCOMES } from '../../security/gate/audit.js';
import { file, section, text, webUrl } from './fields.js';

const jwt = z.strictObject({
  secret: z
    .string()
    .min(32)
    .optional()
    .describe('For HMAC, at least 32 characters. Give this, `publicKeyFile` or `jwksUrl`.'),
  publicKeyFile: file.describe('A public key in PEM form.'),
  jwksUrl: webUrl.optional().describe('Where the issuer publishes its keys.'),
  issuer: text.optional().describe('What `iss` must be.'),
  audience: text.optional().describe('What `aud` must include. It is required.'),
  principalClaim: text
    .default('sub')
    .describe("A claim's name, or a path such as `realm_access.roles`."),
  tenantClaim: text.default('tenant').describe('The claim that names the tenant.'),
  rolesClaim: text.default('roles').describe('The claim that lists the roles.'),
  defaultTenant: tenantName
    .optional()
    .describe('For tokens that name no tenant, which are otherwise refused.'),
});

const signature = z.strictObject({
  secrets: z
    .array(text)
    .default([])
    .describe('With any, events must be [signed](security.md#signatures) with one of them.'),
  coversData: z
    .boolean()
    .default(true)
    .describe(
      "Accepts only `emdatasignature`. With `false`, EventMesh's `emsignature` counts too.",
    ),
});

const audit = z.strictObject({
  file: file.describe('Where [audit records](security.md#audit) are appended.'),
  topic: text.optional().describe('Where they are published.'),
  tenant: tenantName.default('system').describe('The tenant of that topic.'),
  outcomes: z
    .array(z.enum(OUTCOMES))
    .default([...OUTCOMES])
    .describe('The ones that are recorded.'),
});

const origin = z
  .string()
  .refine(
    (value) => value === '*' || (URL.canParse(value) && new URL(value).origin === value),
    'must be * or an origin with no path, such as https://app.example.com',
  );

const hostName = z
  .string()
  .regex(
    /^(?:\*|(?:\*\.)?[\w-]+(?:\.[\w-]+)*)$/,
    'must be a name with no scheme or port, such as mesh.example.com, or *.example.com, or *',
  );

export const gate = z.strictObject({
  open: z
    .boolean()
    .default(false)
    .describe('`--open`. Beyond loopback, lets anyone in while no credentials are configured.'),
  adminToken: token
    .optional()
    .describe('`--admin-token`. The bearer token for `/admin`: printable ASCII without spaces.'),
  readOnlyToken: token.optional().describe('An admin token that can change nothing.'),
  principals: gateRules.shape.principals.describe(
    'A list of `{name, tenant?, roles?, scopes?}`, each with a `token`, `tokenSha256` or `commonName`. Even an empty one closes the gate.',
  ),
  acl: gateRules.shape.acl.describe(
    'A list of [rules](security.md#the-acl). An empty one denies everything.',
  ),
  quotas: gateRules.shape.quotas.describe('[Limits](security.md#quotas) by tenant.'),
  jwt: jwt.optional(),
  signature: section(signature),
  audit: section(audit),
  allowedHosts: z
    .array(hostName)
    .default([])
    .describe(
      'Names that an [open mesh](security.md#an-open-mesh) answers to, besides IP addresses and `localhost`. `*.example.com` is any name under that one, and `*` any at all.',
    ),
  allowedOrigins: z
    .array(origin)
    .default([])
    .describe(
      'Origins whose pages may call the server, such as `https://app.example.com`, or `*`.',
    ),
  egressAllow: z
    .array(z.string())
    .default([])
    .describe(
      'Loopback, private and link-local targets that the mesh may call: addresses, CIDR ranges or host names, with or without `:port`.',
    ),
});
