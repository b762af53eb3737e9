import t from 'tap';
import { startEndpoint } from '../delivery/webhook/endpoint.js';
import { event } from '../support/api.js';
import { certificate, NO_OPENSSL } from '../support/certificates.js';
import { spawnMesh } from '../support/process.js';
import { eventually } from '../support/wait.js';

t.test('a webhook goes only to a trusted certificate', { skip: NO_OPENSSL }, async (t) => {
  const authority = certificate('authority');
  const { api } = await spawnMesh(t, {
    env: {
      NODE_EXTRA_CA_CERTS: authority.certFile,
      ACTORMESH_SECURITY_GATE_EGRESS_ALLOW: '127.0.0.1',
    },
  });
  const trusted = await startEndpoint(t, undefined, certificate('trusted', authority).pem);
  const untrusted = await startEndpoint(t, undefined, certificate('untrusted').pem);
  const subscribe = ({ url }, clientId) =>
    api.subscribe(clientId, 'orders', { webhook: { url }, maxAttempts: 1 });
  await subscribe(trusted, 'a');
  const path = `/subscriptions/${await subscribe(untrusted, 'b')}`;
  await api.publish('orders', event(1));

  await trusted.received(1);
  t.strictSame(trusted.ids(), ['1']);
  const paused = await eventually(async () => {
    const subscription = await api.admin('GET', path);
    return subscription.pauseReason && subscription;
  });
  t.match(paused, { pauseReason: /self.signed certificate/, backlog: 1, deadLettered: 0 });
  t.strictSame(untrusted.requests, []);
});
