import { validateHeaderName, validateHeaderValue } from 'node:http';
import { MeshError } from '../model/errors.js';
import { compileFilters } from '../model/filter/index.js';
import type { SubscriptionOptions, Webhook } from '../model/subscription.js';
import { checkUrl } from '../security/egress.js';
import { checkWebhookSecret } from '../model/webhook-signature.js';
import type { Core } from './core.js';

/** Headers that frame the request or prove who sent it. */
const OUR_HEADERS =
  /^(?:host|connection|content-(?:length|type|encoding)|transfer-encoding|upgrade|expect|te|trailer|keep-alive|webhook-(?:id|timestamp|signature))$/i;

/** Checks what a schema cannot, and returns the options without those that are undefined. */
export function checkOptions(
  { limits, egress }: Core,
  options: Partial<SubscriptionOptions>,
): Partial<SubscriptionOptions> {
  if (options.filters) compileFilters(options.filters, limits);
  if (options.webhook) {
    checkUrl(egress, options.webhook.url);
    checkWebhook(options.webhook);
  }
  return Object.fromEntries(
    Object.entries<unknown>(options).filter(([, value]) => value !== undefined),
  );
}

function checkWebhook({ secrets = [], headers = {}, format }: Webhook): void {
  // EventMesh signs with any text.
  if (!format)
    secrets.forEach((secret, index) => checkWebhookSecret(secret, `webhook.secrets[${index}]`));
  for (const [name, value] of Object.entries(headers)) {
    const field = `webhook.headers[${JSON.stringify(name)}]`;
    if (OUR_HEADERS.test(name))
      throw new MeshError('INVALID_REQUEST', `${field} is set by the mesh`);
    try {
      validateHeaderName(name);
      validateHeaderValue(name, value);
    } catch {
      throw new MeshError('INVALID_REQUEST', `${field} holds a character that HTTP does not allow`);
    }
  }
}
