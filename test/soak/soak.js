import { startNatsCluster } from '../../scripts/cluster/nats-servers.js';
import { spawnNodes } from '../support/cluster.js';
import { scratchFolder } from '../support/folders.js';
import { requireNats } from '../support/nats.js';
import { spawnMesh } from '../support/process.js';
import { levelsOf, MEASURES } from './levels.js';
import { Load } from './load.js';
import { probed, takeReading } from './readings.js';

const READINGS = 60;
/** The group that is only visited falls behind the short retention. The load notices any other loss. */
const EXPECTED = /"topic":"framed".*a retention limit removed events/;

/** Whatever the mesh keeps for a time must have begun to expire well within the first third. */
function optionsFor(durationMs) {
  const { nodeArgs, env } = probed(durationMs / READINGS);
  const keepMs = String(Math.round(Math.max(10_000, durationMs / 30)));
  const keeping = [
    'TOPIC_DEFAULTS_RETENTION_MS',
    'TASKS_RETENTION_MS',
    'LIMITS_RETRY_WINDOW_MS',
    'PASSIVATE_AFTER_MS',
  ].map((name) => [`ACTORMESH_RUNTIME_${name}`, keepMs]);
  return {
    nodeArgs,
    env: {
      ...env,
      ...Object.fromEntries(keeping),
      ACTORMESH_SECURITY_GATE_EGRESS_ALLOW: '127.0.0.1',
    },
  };
}

async function startEmbedded(t, options) {
  const node = await spawnMesh(t, options);
  return { nodes: [node], folders: [node.data] };
}

async function startCluster(t, options) {
  const store = scratchFolder();
  const servers = await startNatsCluster(requireNats(t), store);
  t.teardown(() => Promise.all(servers.map((server) => server.kill())));
  const { nodes } = await spawnNodes(t, { urls: servers.map(({ url }) => url), ...options });
  return { nodes, folders: [store, ...nodes.map(({ data }) => data)] };
}

const rounded = (value) => Number(value.toFixed(1));

/** Runs the load, and asserts that nothing failed and that these measures levelled off. */
export async function soak(t, { durationMs, isCluster = false, measures = MEASURES }) {
  const start = isCluster ? startCluster : startEmbedded;
  const { nodes, folders } = await start(t, optionsFor(durationMs));
  const load = await Load.start(
    t,
    nodes.map(({ api }) => api),
  );

  const readings = [];
  const timer = setInterval(() => {
    readings.push(takeReading(nodes, folders));
    t.comment(MEASURES.map((name) => `${name} ${rounded(readings.at(-1)[name])}`).join(', '));
  }, durationMs / READINGS);
  try {
    await load.run(durationMs);
  } finally {
    clearInterval(timer);
    const logs = nodes.flatMap(({ stderr }) => stderr.split('\n').filter(Boolean));
    const errors = logs.filter((line) => !/^\{"level":[1-4]0,/.test(line) && !EXPECTED.test(line));
    t.strictSame(errors.slice(0, 10), [], 'no node logged an error');
    await load.close();
  }

  t.comment(JSON.stringify(load.counts));
  for (const measure of measures) {
    const { thirds, isLevel } = levelsOf(readings, measure);
    t.ok(isLevel, `${measure} levels off: ${thirds.map(rounded).join(', ')}`);
  }
}
