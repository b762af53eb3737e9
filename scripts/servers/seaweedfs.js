import { randomUUID } from 'node:crypto';
import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { freePorts } from '../cluster/nats-servers.js';
import { runInForeground } from './foreground.js';

const PARTS = ['s3', 'master', 'volume', 'filer'];
const PORTS = PARTS.flatMap((part) => [`${part}.port`, `${part}.port.grpc`]);

/** SeaweedFS with its S3 gateway, on loopback. It listens a little before it can store. */
export async function startSeaweedFs(program, folder) {
  const ports = await freePorts(PORTS.length);
  const [accessKey, secretKey] = ['actormesh', randomUUID()];
  const identities = [
    { name: 'mesh', credentials: [{ accessKey, secretKey }], actions: ['Admin'] },
  ];
  await writeFile(join(folder, 's3.json'), JSON.stringify({ identities }));
  const settings = {
    ...Object.fromEntries(PORTS.map((name, index) => [name, ports[index]])),
    ...{ dir: folder, ip: '127.0.0.1', 'ip.bind': '127.0.0.1', s3: true },
    'master.telemetry': false,
    'master.raftHashicorp': true,
    'master.electionTimeout': '500ms',
    'master.volumeSizeLimitMB': 64,
    'volume.max': 200,
    'volume.minFreeSpace': '64MiB',
    'filer.localSocket': join(folder, 'filer.sock'),
    's3.localSocket': join(folder, 's3.sock'),
    's3.config': join(folder, 's3.json'),
    's3.port.iceberg': 0,
  };
  const args = Object.entries(settings).map(([name, value]) => `-${name}=${value}`);
  const [port] = ports;
  const env = { HOME: folder, TMPDIR: folder };
  const kill = await runInForeground(program, ['server', ...args], { port, env, cwd: folder });
  const stop = async () => {
    await kill();
    // No setting moves these into the folder.
    for (const part of PARTS)
      await rm(`/tmp/seaweedfs-${part}-grpc-${settings[`${part}.port.grpc`]}.sock`, {
        force: true,
      });
  };
  return { port, credentials: { accessKeyId: accessKey, secretAccessKey: secretKey }, stop };
}
