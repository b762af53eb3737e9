import { delimiter } from 'node:path';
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
