import { once } from 'node:events';
import net from 'node:net';
import tls from 'node:tls';
import t from 'tap';
import { sendBufferOf } from '../../dist/src/ingress/send-buffers.js';
import { certificate, NO_OPENSSL } from '../support/certificates.js';
import { eventually } from '../support/wait.js';

const MIB = 1024 * 1024;

// It rests on private fields of Node's sockets.
for (const [name, protocol, skip] of [
  ['TCP', net, false],
  ['TLS', tls, NO_OPENSSL],
]) {
  t.test(`${name}: a reader's progress shows before a write is complete`, { skip }, async (t) => {
    const pem = protocol === tls ? certificate('mesh').pem : {};
    const server = protocol.createServer(pem);
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const { port } = server.address();
    const client = protocol.connect({ host: '127.0.0.1', port, ca: pem.cert }).pause();
    const [socket] = await once(server, protocol === tls ? 'secureConnection' : 'connection');
    t.teardown(() => void (socket.destroy(), client.destroy(), server.close()));
    let receiver;
    sendBufferOf(socket, { open: (given) => ((receiver = given), { close() {} }) }, 'http');

    socket.write(Buffer.alloc(48 * MIB));
    const before = await eventually(() => receiver.progress());
    client.on('data', () => client.bytesRead > before + MIB && client.pause()).resume();
    await eventually(() => receiver.progress() > before + MIB);
    t.ok(receiver.progress() < 48 * MIB);
    t.equal(socket.writableLength, 48 * MIB);
  });
}
