import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';

const MB = 1e6;
const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);

/** What a server needs so that it can be read. */
export function probed(intervalMs) {
  return {
    nodeArgs: ['--expose-gc', '--import', new URL('./probe.js', import.meta.url).href],
    env: { PROBE_INTERVAL_MS: String(intervalMs) },
  };
}

/** A decoding thread sleeps outside its event loop and never reports. `memoryMb` includes it. */
function threadsOf({ stdout }) {
  const readings = [...stdout.matchAll(/^probe (.*)\n/gm)].map(([, json]) => JSON.parse(json));
  return [...new Map(readings.map((reading) => [reading.threadId, reading])).values()];
}

function anonymousBytesOf({ child }) {
  return 1024 * /RssAnon:\s*(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, 'utf8'))[1];
}

function bytesIn(folder) {
  try {
    const paths = readdirSync(folder, { recursive: true });
    return sum(paths, (path) => statSync(join(folder, path)).size);
  } catch (error) {
    // NATS removes files and folders as it goes.
    if (error.code === 'ENOENT') return bytesIn(folder);
    throw error;
  }
}

/** The sums over these server processes and these folders. */
export function takeReading(nodes, folders) {
  const threads = nodes.flatMap(threadsOf);
  return {
    heapMb: sum(threads, ({ heapBytes }) => heapBytes) / MB,
    memoryMb: sum(nodes, anonymousBytesOf) / MB,
    filesMb: sum(folders, bytesIn) / MB,
    handles: sum(nodes, ({ child }) => readdirSync(`/proc/${child.pid}/fd`).length),
    timers: sum(threads, ({ timers }) => timers),
  };
}
