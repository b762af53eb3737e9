import t from 'tap';
import { PublishChains } from '../../../dist/src/actors/topics/publish-chains.js';

t.test('a publish is refused unless its predecessor was the last to arrive', (t) => {
  const chains = new PublishChains({ now: () => 0 });
  chains.follow({ id: 'a', serial: 1, after: null });
  t.throws(() => chains.follow({ id: 'a', serial: 3, after: 2 }), {
    code: 'EARLIER_PUBLISH_FAILED',
  });
  t.doesNotThrow(() => chains.follow({ id: 'a', serial: 2, after: 1 }));
  t.end();
});

t.test('many short connections push out the quiet ones, not one that is busy', (t) => {
  const chains = new PublishChains({ now: () => 0 });
  chains.follow({ id: 'quiet', serial: 0, after: null });
  chains.follow({ id: 'busy', serial: 0, after: null });
  t.doesNotThrow(() => {
    for (let serial = 1; serial < 10_000; serial++) {
      chains.follow({ id: `short ${serial}`, serial: 1, after: null });
      chains.follow({ id: 'busy', serial, after: serial - 1 });
    }
  });
  t.throws(() => chains.follow({ id: 'quiet', serial: 1, after: 0 }));
  t.end();
});

t.test('so does time, however few there are', async (t) => {
  let nowMs = 0;
  const chains = new PublishChains({ now: () => nowMs });
  chains.follow({ id: 'gone', serial: 0, after: null });
  chains.follow({ id: 'busy', serial: 0, after: null });
  for (let serial = 1; (nowMs += 1000) <= 60_000; serial++)
    chains.follow({ id: 'busy', serial, after: serial - 1 });
  t.throws(() => chains.check({ id: 'gone', serial: 1, after: 0 }));
});
