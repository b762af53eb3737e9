// `npm run soak` takes `--minutes N` and `--cluster`. It reads /proc, so it needs Linux.
import { parseArgs } from 'node:util';
import t from 'tap';
import { soak } from './soak.js';

const { values } = parseArgs({
  options: { minutes: { type: 'string', default: '30' }, cluster: { type: 'boolean' } },
});
const durationMs = Number(values.minutes) * 60_000;
if (!(durationMs > 0)) throw new Error('--minutes takes a number above 0');

t.setTimeout(durationMs + 180_000);
t.test(`${values.minutes} minutes of mixed load`, { timeout: 0 }, (t) =>
  soak(t, { durationMs, isCluster: values.cluster }),
);
