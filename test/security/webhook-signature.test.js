import fc from 'fast-check';
import { Webhook } from 'standardwebhooks';
import t from 'tap';
import { checkWebhookSecret, signatureHeaders } from '../../dist/src/security/webhook-signature.js';

const secretOf = (fill) => Buffer.alloc(32, fill).toString('base64');

function succeeds(action) {
  try {
    action();
    return true;
  } catch {
    return false;
  }
}

t.test('the reference library verifies a message with any one of its secrets', (t) => {
  const secrets = [`whsec_${secretOf(1)}`, secretOf(255)];
  const body = Buffer.from([0xff, 0x00, 0xc3]);
  const headers = signatureHeaders({ id: 'msg_1', timeMs: Date.now(), body }, secrets);
  const verify = (secret, bytes) => () =>
    new Webhook(secret).verify(bytes, headers, { jsonParse: false });

  for (const secret of secrets) t.doesNotThrow(verify(secret, body));
  t.throws(verify(secretOf(3), body), /No matching signature/);
  t.throws(verify(secrets[0], body.subarray(1)), /No matching signature/);
  t.end();
});

t.test('without secrets there is still an id and a timestamp', (t) => {
  t.strictSame(signatureHeaders({ id: 'msg_1', timeMs: 1999, body: new Uint8Array() }, []), {
    'webhook-id': 'msg_1',
    'webhook-timestamp': '1',
  });
  t.end();
});

t.test('a secret is accepted exactly when the reference library can read it', (t) => {
  const pieces = fc.constantFrom('whsec_', 'YWJj', 'YQ==', 'YWI=', 'YR', '+/', '=', '-', ' ', 'A');
  const property = fc.property(
    fc.string({ unit: pieces, maxLength: 4 }),
    (secret) =>
      succeeds(() => checkWebhookSecret(secret, 'secret')) === succeeds(() => new Webhook(secret)),
  );
  t.doesNotThrow(() => fc.assert(property, { seed: 1, numRuns: 3000 }));
  t.end();
});

t.test('a refusal names the field and not the secret', (t) => {
  const error = t.throws(() => checkWebhookSecret('hunter2!', 'webhook.secrets[0]'), {
    code: 'INVALID_REQUEST',
    message: 'webhook.secrets[0] must be padded base64',
  });
  t.notMatch(error.message, 'hunter2');
  t.end();
});
