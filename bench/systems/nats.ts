import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { range } from '../../src/lib/collections.js';
import { freePort, startProgram } from './processes.js';
import type { Server } from './system.js';

/** The server that the cluster tests use. Their script is not compiled, hence the path. */
const { findNatsServer, NO_NATS } = (await import(
  new URL('../../../scripts/cluster/nats-binary.js', import.meta.url).href
)) as { findNatsServer: () => string | undefined; NO_NATS: string };

export interface NatsShape {
  readonly servers: number;
  /** `sync_interval: always`, or else the default of two minutes. */
  readonly isSynced: boolean;
}

export function natsSkipReason(): string | undefined {
  return findNatsServer() ? undefined : NO_NATS;
}

/** Its address lists the servers' URLs, with commas. */
export async function startNats(
  folder: string,
  { servers, isSynced }: NatsShape,
): Promise<Server & { monitorUrls: string[] }> {
  const seats = await Promise.all(
    range(servers).map(async () => ({
      listen: `127.0.0.1:${await freePort()}`,
      http: `127.0.0.1:${await freePort()}`,
      route: `127.0.0.1:${await freePort()}`,
    })),
  );
  const routes = seats.map(({ route }) => `nats://${route}`);
  const programs = await Promise.all(
    seats.map(({ listen, http, route }, index) => {
      const name = `nats-${index}`;
      const config = {
        server_name: name,
        listen,
        http,
        jetstream: { store_dir: join(folder, name), ...(isSynced && { sync_interval: 'always' }) },
        ...(servers > 1 && { cluster: { name: 'bench', listen: route, routes } }),
      };
      const path = join(folder, `${name}.conf`);
      writeFileSync(path, JSON.stringify(config));
      const ready = servers > 1 ? /new metadata leader|metadata leader$/m : /Server is ready/;
      return startProgram(findNatsServer() ?? '', ['--config', path], ready, { isQuiet: true });
    }),
  );
  return {
    address: seats.map(({ listen }) => `nats://${listen}`).join(),
    monitorUrls: seats.map(({ http }) => `http://${http}`),
    pids: programs.map(({ pid }) => pid),
    async stop() {
      await Promise.all(programs.map(({ stop }) => stop()));
    },
  };
}
