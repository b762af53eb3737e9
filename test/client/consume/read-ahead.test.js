import t from 'tap';
import { ReadAheadWindow } from '../../../dist/src/client/consume/read-ahead.js';

/** Handles events one at a time, and returns the window after them. */
function handle(readAhead, { events, takesMs, idleMs = 0 }) {
  for (let nowMs = 0, left = events; left > 0; left--, nowMs += takesMs + idleMs) {
    readAhead.started(nowMs);
    readAhead.finished(nowMs + takesMs);
  }
  return readAhead.window;
}

t.test('the window is a quarter second of work, beyond what runs', async (t) => {
  t.equal(handle(new ReadAheadWindow(1), { events: 10, takesMs: 5000 }), 2);
  t.equal(handle(new ReadAheadWindow(1), { events: 100, takesMs: 10 }), 26);
  t.equal(handle(new ReadAheadWindow(1), { events: 100, takesMs: 10, idleMs: 1000 }), 26);
});

t.test('it grows in steps for a quick handler, and falls when that slows down', async (t) => {
  const readAhead = new ReadAheadWindow(16);
  t.equal(handle(readAhead, { events: 16, takesMs: 0 }), 64);
  t.equal(handle(readAhead, { events: 64 + 256, takesMs: 0 }), 1024);
  t.equal(handle(readAhead, { events: 1, takesMs: 1000 }), 17);
});

t.test('it is short under fairBy, and there is none under a limit', async (t) => {
  const readAhead = new ReadAheadWindow(2);
  readAhead.follow({ fair: true });
  t.equal(handle(readAhead, { events: 100, takesMs: 10 }), 4);
  t.equal(handle(readAhead, { events: 1000, takesMs: 0 }), 10);
  readAhead.follow({ limited: true });
  t.strictSame([handle(readAhead, { events: 100, takesMs: 0 }), readAhead.windowWith(2)], [2, 2]);
});
