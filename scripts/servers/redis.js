import { randomUUID } from 'node:crypto';
import { freePorts } from '../cluster/nats-servers.js';
import { runInForeground } from './foreground.js';

/** One Redis on loopback that syncs each write. With a certificate it has a port for TLS too. */
export async function startRedis(program, folder, certificate) {
  const [port, securePort] = await freePorts(2);
  const password = `p@ss/${randomUUID()}`;
  const settings = {
    ...{ bind: '127.0.0.1', port, dir: folder, requirepass: password },
    ...{ save: '', appendonly: 'yes', appendfsync: 'always' },
    ...(certificate && {
      'tls-port': securePort,
      'tls-cert-file': certificate.certFile,
      'tls-key-file': certificate.keyFile,
      'tls-auth-clients': 'no',
    }),
  };
  const args = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, String(value)]);
  let stop;
  const start = async () => {
    stop = await runInForeground(program, args, { port });
  };
  await start();
  return { port, securePort, password, start, stop: () => stop() };
}
