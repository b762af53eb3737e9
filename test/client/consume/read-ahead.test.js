import t from 'tap';
import { Pace } from '../../../dist/src/client/consume/read-ahead.js';

/** Handles events one at a time, and returns the window after them. */
function handle(pace, { events, takesMs, idleMs = 0 }) {
  for (let nowMs = 0, left = events; left > 0; left--, nowMs += takesMs + idleMs) {
    pace.started(nowMs);
    pace.finished(nowMs + takesMs);
  }
  return pace.window;
}

t.test('the window is a quarter second of work, beyond what runs', async (t) => {
  t.equal(handle(new Pace(1), { events: 10, takesMs: 5000 }), 2);
  t.equal(handle(new Pace(1), { events: 100, takesMs: 10 }), 26);
  t.equal(handle(new Pace(1), { events: 100, takesMs: 10, idleMs: 1000 }), 26);
});

t.test('it grows in steps for a quick handler, and falls when that slows down', async (t) => {
  const pace = new Pace(16);
  t.equal(handle(pace, { events: 16, takesMs: 0 }), 64);
  t.equal(handle(pace, { events: 64 + 256, takesMs: 0 }), 1024);
  t.equal(handle(pace, { events: 1, takesMs: 1000 }), 17);
});
