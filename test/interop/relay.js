import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** A way to a loopback port that can be cut, for a server that is slow to restart. */
export async function startRelay(t, target) {
  const sockets = new Set();
  let isCut = false;
  const server = createServer({ noDelay: true }, (near) => {
    if (isCut) return near.destroy();
    const far = connect({ host: '127.0.0.1', port: target, noDelay: true });
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from);
      from
        .on('error', () => to.destroy())
        .on('close', () => sockets.delete(from))
        .pipe(to);
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const begin = () => {
    isCut = true;
    for (const socket of sockets) socket.destroy();
  };
  t.teardown(() => {
    begin();
    server.close();
  });
  return { port: server.address().port, outage: { begin, end: () => (isCut = false) } };
}
