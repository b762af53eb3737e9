import { SignJWT } from 'jose';
import t from 'tap';
import { deferred } from '../../../dist/src/lib/async.js';
import { startGated } from '../../security/gate/support.js';
import { event } from '../../support/api.js';
import { eventually } from '../../support/wait.js';
import { startEndpoint } from './endpoint.js';

const SECRET = 'a secret of at least thirty-two characters';
const gate = { jwt: { secret: SECRET, audience: 'mesh' }, egressAllow: ['127.0.0.1'] };
/** The gate allows 5 s for clocks that differ. */
const tokenFor = (lastsMs) =>
  new SignJWT({ sub: 'owner', tenant: 'acme', aud: 'mesh', exp: (Date.now() + lastsMs) / 1000 - 5 })
    .setProtectedHeader({ alg: 'HS256' })
    .sign(Buffer.from(SECRET));

t.test('an event that was leased for an expired token is not posted, at no cost', async (t) => {
  // While the pause cannot be stored, the cursor goes on leasing, and only the POST can refuse.
  const pause = { isHeld: false, isWaiting: false, ...deferred() };
  let cursorWrites = 0;
  const wrapStorage = (storage) => {
    const compareAndSet = storage.meta.compareAndSet.bind(storage.meta);
    const write = storage.state.write.bind(storage.state);
    storage.meta.compareAndSet = async (key, ...rest) => {
      if (pause.isHeld && key.startsWith('subscription/')) {
        pause.isWaiting = true;
        await pause.promise;
      }
      return compareAndSet(key, ...rest);
    };
    storage.state.write = (fence, change) => {
      if (change.puts.length > 0 && fence.actor.startsWith('partition')) cursorWrites += 1;
      return write(fence, change);
    };
    return storage;
  };
  const { api, shop } = await startGated(t, gate, { wrapStorage });
  t.teardown(() => pause.resolve());
  const endpoint = await startEndpoint(t);
  const subscribe = async (lastsMs) =>
    api
      .as(await tokenFor(lastsMs))
      .subscribe('owner', 't', { maxAttempts: 1, webhook: { url: endpoint.url } });

  await subscribe(2000);
  pause.isHeld = true;
  await eventually(() => pause.isWaiting, 'the token to expire');
  const writesBefore = cursorWrites;
  // The lease is stored with the event, so the next write of the cursor settles it.
  await shop.publish('t', event('late'));
  await eventually(() => cursorWrites > writesBefore, 'the lease to be settled');
  t.strictSame(endpoint.ids(), []);

  pause.resolve();
  await subscribe(3_600_000);
  t.has(await endpoint.received(1), [{ id: 'late' }], 'its only attempt is still unused');
});
