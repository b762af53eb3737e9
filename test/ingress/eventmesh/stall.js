import { Pool } from 'undici';
import { range } from '../../../dist/src/lib/collections.js';
import { eventually } from '../../support/wait.js';
import { controlledDisk } from '../support.js';
import { codeOf, grpcClient, protoEvent, startWithAdapters, tcpClient } from './support.js';

async function connections(t, server) {
  const tcp = await tcpClient(t, server);
  const grpc = grpcClient(t, server, 'A');
  const pool = new Pool(server.url, { connections: 200 });
  t.teardown(() => pool.destroy());
  const dropped = [];
  pool.on('disconnect', (_origin, _targets, error) => dropped.push(error.message));
  void tcp.closed.then(() => dropped.push('tcp'));
  const form = { path: '/', method: 'POST', headers: { code: '104' }, body: 'topic=t&content=x' };
  return {
    dropped,
    publishers: {
      tcp: async () => (await tcp.publish('t', 'x')).code,
      http: async () => (await (await pool.request(form)).body.json()).retCode,
      // A connection that was dropped would fail its calls.
      grpc: async () => codeOf(await grpc.call('publish', protoEvent({ subject: 't' }, 'x'))),
    },
  };
}

/** `counts` has the number of requests for each protocol. */
export function testStall(t, counts) {
  t.test(
    'while storage stalls, each request gets an overload code and no connection is dropped',
    async (t) => {
      // The first requests wait until they time out, and the rest find no room.
      const disk = controlledDisk();
      const { server } = await startWithAdapters(
        t,
        { runtime: { askTimeoutMs: 2000, limits: { pendingPublishBytes: 20_000 } } },
        { wrapStorage: disk.wrapStorage },
      );

      const { publishers, dropped } = await connections(t, server);
      const OVERLOAD = { tcp: 3, http: 1, grpc: 1 };
      const each = (act) => Promise.all(Object.entries(publishers).map(act));
      const allWork = () =>
        each(([name, publish]) => eventually(async () => (await publish()) === 0, name));
      await allWork();

      const resume = disk.hold();
      t.teardown(resume);
      await each(async ([name, publish]) => {
        const codes = await Promise.all(range(counts[name]).map(publish));
        t.strictSame([...new Set(codes)], [OVERLOAD[name]], `${codes.length} over ${name}`);
      });
      resume();
      await t.resolves(allWork(), 'and then the same connections work');
      t.strictSame(dropped, []);
    },
  );
}
