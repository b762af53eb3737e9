import { systemClock } from '../../lib/clock.js';
import { type AdminOptions, adminApi } from '../admin.js';
import { type ApiClient, serverUrl } from '../api-client.js';
import { report } from '../output.js';
import { ProgressLine } from '../progress-line.js';
import { details } from '../table.js';
import { formatNumber, formatSize } from '../units.js';
import { EVENT_BYTES, KEYS } from './events.js';
import { openMeshSession } from './mesh-session.js';
import type { BenchSession } from './session.js';
import { histogramOf, percentile } from './statistics.js';
import { Tally } from './tally.js';
import { flood, steady } from './workloads.js';

/** If the command is killed before it has deleted its topic, the events go after this. */
const RETENTION_MS = 3_600_000;
const TICK_MS = 100;
const LINE_INTERVAL_MS = 1000;

export interface BenchOptions extends AdminOptions {
  readonly seconds: number;
  readonly events: number;
  readonly inFlight: number;
  readonly rate: number;
  readonly partitions?: number;
}

export async function bench(options: BenchOptions): Promise<void> {
  if (options.tenant !== undefined) throw new Error('bench runs in the default tenant only');
  const api = await adminApi(options);
  const interrupt = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => interrupt.abort());
  const load = { ...options, signal: interrupt.signal };
  const measure = async <T>(
    what: string,
    run: (session: BenchSession, tally: Tally) => Promise<T>,
  ) => {
    const result = await onOwnTopic(api, options, (session) =>
      withProgress(what, (tally) => run(session, tally)),
    );
    if (interrupt.signal.aborted) throw new Error('interrupted; the topic of the run is deleted');
    return result;
  };

  const flooded = await measure('throughput', (session, tally) => flood(session, load, tally));
  const latenciesMs = await measure('latency', (session, tally) => steady(session, load, tally));

  const eventsPerSecond = Math.round((flooded.deliveries * 1000) / flooded.elapsedMs);
  const [p50, p90, p99, max] = [50, 90, 99, 100].map((share) => percentile(latenciesMs, share));
  const latencyMs = { p50, p90, p99, max };
  const percentiles = Object.entries(latencyMs).map(
    ([name, ms = NaN]) => `${name} ${formatNumber(ms)}`,
  );
  await report(options, { events: flooded.deliveries, eventsPerSecond, latencyMs }, [
    ...details({
      Events: `${formatNumber(flooded.deliveries)} of ${formatSize(EVENT_BYTES)} over ${formatNumber(KEYS)} keys, each published, received and acked`,
      Throughput: `${formatNumber(eventsPerSecond)} events/s`,
      Latency: `${percentiles.join(', ')} ms from publish to receipt, at ${formatNumber(options.rate)} events/s`,
    }),
    '',
    ...histogramOf(latenciesMs),
  ]);
}

/** Leaves the server as it found it. */
async function onOwnTopic<T>(
  api: ApiClient,
  options: BenchOptions,
  run: (session: BenchSession) => Promise<T>,
): Promise<T> {
  const topic = `bench-${systemClock.randomId()}`;
  const path = `/admin/topics/${topic}`;
  const body = { partitions: options.partitions, retentionMs: RETENTION_MS };
  await api.json(path, { method: 'PUT', body });
  try {
    const { session, subscription } = await openMeshSession(
      serverUrl(options).href,
      api,
      topic,
      api.token,
    );
    return await run(session).finally(async () => {
      await session.close();
      await api.json(subscription, { method: 'DELETE' });
    });
  } finally {
    await api.json(path, { method: 'DELETE' });
  }
}

async function withProgress<T>(what: string, run: (tally: Tally) => Promise<T>): Promise<T> {
  const tally = new Tally();
  const line = new ProgressLine(LINE_INTERVAL_MS);
  const startMs = performance.now();
  const describe = () => {
    const seconds = (performance.now() - startMs) / 1000;
    const rate = formatNumber(tally.received / seconds);
    return `${what}: ${formatNumber(tally.received)} events in ${seconds.toFixed(1)} s, ${rate} a second`;
  };
  const ticker = setInterval(() => line.show(describe), TICK_MS);
  try {
    return await run(tally);
  } finally {
    clearInterval(ticker);
    line.clear();
  }
}
