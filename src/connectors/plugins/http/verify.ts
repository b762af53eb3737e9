import { createHmac } from 'node:crypto';
import { MeshError } from '../../../model/errors.js';
import { hostFilter, hostRefusal } from '../../../security/hosts.js';
import { checkWebhookSecret, signatureOf } from '../../../security/webhook-signature.js';
import { headerOf, type IncomingPost } from '../common/web/listener.js';
import { checkSignature, checkSignedTime, requiredHeader } from '../common/web/signature.js';
import type { SourceConfig } from './settings.js';

/** Returns a function that throws for a request from anybody but the sender. */
export function verifierOf(config: SourceConfig): (post: IncomingPost) => void {
  const { secret, signatureHeader, allowedHosts = [] } = config;
  const isAllowedHost = hostFilter(allowedHosts);
  if (secret === undefined) return (post) => refuseWebPage(post, isAllowedHost);
  if (signatureHeader !== undefined) return (post) => verifyHmac(post, signatureHeader, secret);
  checkWebhookSecret(secret, 'config.secret');
  return (post) => verifyStandard(post, secret);
}

/** Any page that the operator visits can post to loopback. Its browser then names it. */
function refuseWebPage(post: IncomingPost, isAllowedHost: (header?: string) => boolean): void {
  const { host } = post.headers;
  if (!isAllowedHost(host)) throw hostRefusal(host, 'config.allowedHosts');
  // A CloudEvents sender may have this header too, but with a bare host name.
  if (/^null$|:\/\//.test(headerOf(post, 'origin') ?? ''))
    throw new MeshError('ORIGIN_REFUSED', 'a web page may not post here');
}

function verifyHmac(post: IncomingPost, header: string, secret: string): void {
  const given = requiredHeader(post, header, 'secret').toLowerCase();
  const expected = createHmac('sha256', secret).update(post.body).digest('hex');
  checkSignature([given.replace(/^sha256=/, '')], expected, 'secret');
}

function verifyStandard(post: IncomingPost, secret: string): void {
  const given = requiredHeader(post, 'webhook-signature', 'secret').split(' ');
  const id = requiredHeader(post, 'webhook-id', 'secret');
  const timestamp = requiredHeader(post, 'webhook-timestamp', 'secret');
  checkSignature(given, signatureOf({ id, timestamp, body: post.body }, secret), 'secret');
  checkSignedTime(timestamp, Date.now());
}
