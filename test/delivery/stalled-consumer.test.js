import { readFileSync } from 'node:fs';
import t from 'tap';
import { connect, HOUR_MS, numbered, scene, TRANSPORTS } from '../actors/topics/support.js';
import { spawnMesh } from '../support/process.js';

const MIB = 1024 * 1024;
const EVENT_BYTES = 64 * 1024;
const skip = process.platform !== 'linux' && 'reads memory from /proc';

t.test(
  'a consumer stops reading its socket: memory stays bounded, and others are unaffected',
  { skip },
  async (t) => {
    const { api, child } = await spawnMesh(t);
    const anonymousBytes = () =>
      1024 * Number(/RssAnon:\s*(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, 'utf8'))[1]);
    // With no window to speak of, only the socket's own back pressure can stop the flow.
    const options = { maxInFlight: 100_000, ackTimeoutMs: HOUR_MS };
    const s = await scene(api, options, { partitions: 4 });
    const stalled = [];
    for (const transport of TRANSPORTS) {
      stalled.push(await api.subscribe(transport, s.name, options));
      (await connect(t, api, transport, transport)).stopReading();
    }

    const data = 'x'.repeat(EVENT_BYTES);
    let published = 0;
    let received = 0;
    /** Resolves to the least memory seen on the way, which leaves out garbage. */
    async function flow(bytes) {
      let least = Infinity;
      for (const end = published + bytes / EVENT_BYTES; published < end;) {
        await s.publish(numbered(32, () => ({ id: String(published++), data })));
        received += (await s.receive(32)).length;
        least = Math.min(least, anonymousBytes());
      }
      return least;
    }
    const inFlight = () =>
      Promise.all(
        stalled.map(async (id) => (await api.admin('GET', `/subscriptions/${id}`)).inFlight),
      );

    await flow(48 * MIB);
    const early = { bytes: await flow(32 * MIB), inFlight: await inFlight() };
    await flow(96 * MIB);
    const growth = (await flow(32 * MIB)) - early.bytes;
    t.equal(received, published);
    t.ok(early.inFlight.every((count) => count > 0));
    t.strictSame(await inFlight(), early.inFlight, 'nothing more was sent to the stalled ones');
    t.ok(growth < 128 * MIB, `grew by ${Math.round(growth / MIB)} MiB as each fell 128 MiB behind`);
  },
);
