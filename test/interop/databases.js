import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { delimiter } from 'node:path';
import { pipeline } from 'node:stream';
import { postgresFolders } from '../../scripts/servers/postgres.js';
import { ConnectorRig } from '../contracts/connector-rig.js';
import { requireProgram } from './support.js';

export function requireSqlServers(t) {
  process.env.PATH = [process.env.PATH, ...postgresFolders()].join(delimiter);
  return {
    initdb: requireProgram(t, 'initdb'),
    mariadbd: requireProgram(t, 'mariadbd'),
    installDb: requireProgram(t, 'mariadb-install-db'),
  };
}

/** Passes connections on to a port of loopback. In an outage it cuts them, and each new one. */
export async function startRelay(t, port) {
  const clients = new Set();
  let isDown = false;
  const server = createServer({ noDelay: true }, (client) => {
    if (isDown) return void client.destroy();
    clients.add(client);
    const upstream = connect({ port, host: '127.0.0.1', noDelay: true });
    pipeline(client, upstream, client, () => clients.delete(client));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const outage = {
    begin() {
      isDown = true;
      for (const client of clients) client.destroy();
    },
    end: () => (isDown = false),
  };
  t.teardown(() => {
    outage.begin();
    server.close();
  });
  return { port: server.address().port, outage };
}

/** A mesh, and a worker in a time zone of its own. A connector's topic is by default its id. */
export async function startScene(t, connectors) {
  const rig = await ConnectorRig.start(t);
  const definitions = Object.entries(connectors).map(([id, each]) => ({ id, topic: id, ...each }));
  const scene = {
    rig,
    async startWorker() {
      scene.worker = await rig.startWorker(definitions, { env: { TZ: 'America/St_Johns' } });
    },
    until: (probe) => scene.worker.until(probe),
    running: (...ids) => Promise.all(ids.map((id) => scene.worker.running(id))),
    async errorOf(id, pattern) {
      const isWanted = ({ lastError }) => pattern.test(lastError ?? '');
      return (await scene.worker.status(id, isWanted)).lastError;
    },
    /** Publishes events of one key whose data is JSON as text. Each has its place as its id. */
    async publish(topic, texts) {
      const head = `"specversion":"1.0","source":"test","type":"test","partitionkey":"one"`;
      const events = texts.map((text, place) => `{${head},"id":"${place}","data":${text}}`);
      await rig.client.publishBatch(topic, events);
    },
    /** Resolves to the topic's dead letters, once there are so many. */
    deadLetters: (topic, count) =>
      scene.worker.until(async () => {
        const { entries } = await rig.admin('GET', `/admin/dead-letters?topic=${topic}`);
        return entries.length >= count && entries;
      }, `${count} dead letters of ${topic}`),
  };
  await scene.startWorker();
  return scene;
}

/** An event's data as it was written, since parsing would round its numbers. */
export const dataTextOf = ({ raw }) => /"data":(.*)\}$/s.exec(raw)[1];
