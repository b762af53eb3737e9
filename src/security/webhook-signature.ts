import { createHmac } from 'node:crypto';
import { MeshError } from '../model/errors.js';

/** The least that Standard Webhooks allows. */
const KEY_BYTES_MIN = 24;

/** Refuses a secret that a receiver's Standard Webhooks library could not read. */
export function checkWebhookSecret(secret: string, field: string): void {
  const key = keyOf(secret);
  // Node's decoder skips what it does not understand, so only a round trip proves the text sound.
  if (key.length === 0 || key.toString('base64') !== base64Of(secret)) {
    throw new MeshError(
      'INVALID_REQUEST',
      `${field} must be padded base64, with or without the prefix whsec_; ` +
        'make one with: openssl rand -base64 32',
    );
  }
}

/** A secret must also be long enough, unless it is one of those that are in use already. */
export function checkNewWebhookSecret(
  secret: string,
  field: string,
  inUse: readonly string[] = [],
): void {
  checkWebhookSecret(secret, field);
  if (keyOf(secret).length >= KEY_BYTES_MIN || inUse.map(base64Of).includes(base64Of(secret)))
    return;
  throw new MeshError(
    'INVALID_REQUEST',
    `${field} must decode to at least ${KEY_BYTES_MIN} bytes; make one with: openssl rand -base64 32`,
  );
}

/** The Standard Webhooks headers. Every secret signs, so that one can be rotated without a gap. */
export function signatureHeaders(
  message: { id: string; timeMs: number; body: Uint8Array },
  secrets: readonly string[],
): Record<string, string> {
  const timestamp = String(Math.floor(message.timeMs / 1000));
  const headers = { 'webhook-id': message.id, 'webhook-timestamp': timestamp };
  if (secrets.length === 0) return headers;

  const signatures = secrets.map((secret) => signatureOf({ ...message, timestamp }, secret));
  return { ...headers, 'webhook-signature': signatures.join(' ') };
}

/** One entry of `webhook-signature`. */
export function signatureOf(
  { id, timestamp, body }: { id: string; timestamp: string; body: Uint8Array },
  secret: string,
): string {
  const hmac = createHmac('sha256', keyOf(secret));
  return `v1,${hmac.update(`${id}.${timestamp}.`).update(body).digest('base64')}`;
}

function base64Of(secret: string): string {
  return secret.trim().replace(/^whsec_/, '');
}

function keyOf(secret: string): Buffer {
  return Buffer.from(base64Of(secret), 'base64');
}
