import { availableParallelism } from 'node:os';
import { deflateSync } from 'node:zlib';
import { range } from '../../src/lib/collections.js';
import { Rig } from '../load/rig.js';
import { actormesh, apiAt } from '../systems/actormesh.js';
import { type Case, type Figures, record } from './case.js';

const RATE = 200;
const RECORDS_PER_BATCH = 20;
const UUID = '00000000-0000-0000-0000-000000000000';

/** Cheap to send and dear to decode, so that the pool is what is saturated, and not ingress. */
function batchOf(serial: number): object[] {
  const lines = range(5000).map((at) => ({ sku: 'blue-large', count: at % 7, price: 9.99 }));
  const frame = Buffer.concat([
    Buffer.of(3, 5),
    Buffer.alloc(16),
    deflateSync(JSON.stringify(lines)),
  ]);
  const fields = { specversion: '1.0', source: 'bench', type: 'order' };
  const data_base64 = frame.toString('base64');
  return range(RECORDS_PER_BATCH).map((at) => ({ ...fields, id: `${serial}-${at}`, data_base64 }));
}

/** Keeps more batches waiting than the pool has threads, for as long as the work takes. */
async function whileSaturated<T>(url: string, work: () => Promise<T>): Promise<T> {
  const done = new AbortController();
  const loops = range(2 * availableParallelism()).map(async (serial) => {
    const call = { method: 'POST', body: batchOf(serial) } as const;
    while (!done.signal.aborted) await apiAt(url).json('/events/publish-batch?topic=framed', call);
  });
  const [result] = await Promise.all([work().finally(() => done.abort()), ...loops]);
  return result;
}

export const busyPool: Case = {
  name: 'busy-pool',
  systems: [actormesh],
  describe: () =>
    `The time to confirm ${RATE} plain publishes a second, while another topic validates compressed records without a break.`,

  async run(plan) {
    const { warmUps, rounds, seconds } = plan;
    const rig = await Rig.start(plan, actormesh);
    const api = apiAt(rig.address);
    await api.json('/admin/schemas', {
      method: 'POST',
      body: { uuid: UUID, format: 'JSON', schema: {} },
    });
    await api.json('/admin/topics/framed', {
      method: 'PUT',
      body: { framing: { mode: 'glue', format: 'JSON', validate: true } },
    });
    const measure = () => rig.run('confirmations', { seconds, rate: RATE });
    const figures: Record<'saturated' | 'idle', Figures> = { saturated: {}, idle: {} };
    for (let round = -warmUps; round < rounds; round++) {
      const results = [
        [figures.saturated, await whileSaturated(rig.address, measure)],
        [figures.idle, await measure()],
      ] as const;
      for (const [samples, { p50Ms, p99Ms }] of round >= 0 ? results : [])
        record(samples, { 'p50, ms': p50Ms, 'p99, ms': p99Ms });
    }
    await rig.stop();
    return new Map(Object.entries(figures));
  },
};
