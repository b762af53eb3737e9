import t from 'tap';
import { event } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { attemptsOf, scene } from './support.js';

const { api } = await startMesh(t);

t.test('an edited delivery id settles no event that was never sent', async (t) => {
  const s = await scene(api, { maxInFlight: 1 });
  await s.publish(['a', 'b', 'c'].map((id) => event(id, { partitionkey: 'one' })));
  const [first, ...others] = await s.take();
  t.strictSame(others, []);
  const post = (route, deliveryId, fields) =>
    api.request('POST', `/events/${route}`, { deliveryId, ...fields });

  for (const lease of ['0.0', '0.2', '1.0', '1.00', '1.1', '2.0', '2.7', '3.0', '3.1']) {
    const edited = first.deliveryId.replace(/-.*/, `-${lease}`);
    const answers = [
      await post('ack', edited),
      await post('nack', edited),
      await post('nack', edited, { deadLetter: true }),
      await post('extend', edited),
    ];
    t.strictSame(
      answers.map(({ status }) => status),
      [409, 409, 409, 409],
      lease,
    );
  }

  t.equal((await post('ack', first.deliveryId)).status, 200);
  t.equal((await post('ack', first.deliveryId)).status, 200, 'an ack can be repeated');
  t.strictSame(attemptsOf(await api.receive(s.name, 2)), ['b#1', 'c#1']);
});
