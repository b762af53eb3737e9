import t from 'tap';
import { range, sum } from '../../dist/src/lib/collections.js';
import { FAULTS } from './faults.js';
import { simulate } from './simulate.js';

const SEEDS = 200;
/**
 * In the first a task moves while it is awaited. In the second its agent's index is out of reach.
 * In the third two nodes are drained while one cannot hear the other.
 */
const RARE = [573, 609, 1972];

t.test('a shard that is lost and taken back does not wait for its own old actors', async (t) => {
  t.strictSame((await simulate(2785, { hasTimeAndFlow: true })).violations, []);
});

t.test(`every promise holds in ${SEEDS} seeds`, async (t) => {
  const results = [];
  const failures = [];
  for (const seed of [...range(SEEDS).map((index) => index + 1), ...RARE]) {
    const { violations, ...result } = await simulate(seed);
    results.push(result);
    if (violations.length > 0) failures.push({ seed, ...violations[0] });
  }
  t.strictSame(failures, [], 'replay a failure with: npm run simulate -- --seed N --trace');

  const all = (name) => results.flatMap(({ history }) => history[name]);
  t.strictSame(new Set(all('faults')), new Set(Object.keys(FAULTS)), 'each fault was caused');
  t.ok(all('publishes').length > 20 * SEEDS, 'events were published');
  t.ok(all('repeats').length > 0, 'some were confirmed twice');
  t.ok(
    all('receipts').some(({ deliveryCount }) => deliveryCount > 1),
    'and some delivered again',
  );
  const replies = all('taskReplies');
  t.ok(
    replies.some(({ epoch, isAccepted }) => epoch > 1 && isAccepted),
    'tasks went to other instances',
  );
  t.ok(
    replies.some(({ isAccepted }) => isAccepted === false),
    'and stale replies were refused',
  );

  const outcomes = all('later').flatMap((later) => later?.oneTime.map(({ outcome }) => outcome));
  t.ok(outcomes.includes('cancelled') && outcomes.includes('fired'), 'DELETEs raced with firings');
  t.ok(
    all('runs').some(({ isPublished }) => isPublished === false),
    'some follow-ups came with a second ack',
  );
  for (const count of ['permits', 'flowPages', 'sortedRecords'])
    t.ok(sum(results, (result) => result[count]) > 0, `there were ${count}`);
});
