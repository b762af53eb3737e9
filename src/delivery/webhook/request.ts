import { bridgePush, formPush, type WebhookPush } from '../../model/eventmesh/push.js';
import type { Webhook } from '../../model/subscription.js';
import { signatureHeaders } from '../../security/webhook-signature.js';

/** `id` is the same for every attempt. */
export function requestOf(
  { format, secrets = [] }: Webhook,
  { json, topic, id, timeMs }: { json: Uint8Array; topic: string; id: string; timeMs: number },
): WebhookPush {
  if (format === 'eventmesh-form') return formPush(json, topic, id);
  if (format === 'eventmesh-bridge') return bridgePush(json, { id, timeMs, secret: secrets[0] });
  const headers = {
    'content-type': 'application/cloudevents+json; charset=utf-8',
    ...signatureHeaders({ id, timeMs, body: json }, secrets),
  };
  return { headers, body: json };
}
