import t from 'tap';
import { soak } from '../soak/soak.js';

// Memory and files need minutes to level off, and are left to `npm run soak`.
t.test('under a mixed load, handles and timers level off', { timeout: 0 }, (t) =>
  soak(t, { durationMs: 60_000, measures: ['handles', 'timers'] }),
);
