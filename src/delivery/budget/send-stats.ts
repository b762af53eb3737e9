import { sum } from '../../lib/collections.js';
import type { MetricReading } from '../../observability/metrics.js';

const BYTES = 0;
const WAITS = 1;
const CUT_OFFS = 2;

/** The figures of one thread's budget, in memory that the main thread can read at any time. */
export class SendStats {
  readonly values: Float64Array<SharedArrayBuffer>;

  constructor(buffer = new SharedArrayBuffer(3 * Float64Array.BYTES_PER_ELEMENT)) {
    this.values = new Float64Array(buffer);
  }

  setBytes(bytes: number): void {
    this.values[BYTES] = bytes;
  }

  countWait(): void {
    this.values[WAITS] = (this.values[WAITS] ?? 0) + 1;
  }

  countCutOff(): void {
    this.values[CUT_OFFS] = (this.values[CUT_OFFS] ?? 0) + 1;
  }
}

export function sendReadings(clients: SendStats, webhooks: readonly SendStats[]): MetricReading[] {
  const reading = (name: string, help: string, index: number): MetricReading => ({
    name,
    help,
    samples: Object.entries({ clients: [clients], webhooks }).map(([to, all]) => [
      { to },
      sum(all, ({ values }) => values[index] ?? 0),
    ]),
  });
  return [
    reading('actormesh_sending_bytes', 'Bytes that are reserved or wait to be sent', BYTES),
    reading('actormesh_send_waits_total', 'Reads that waited for room among those', WAITS),
    reading('actormesh_send_cut_offs_total', 'Receivers that were cut off to make room', CUT_OFFS),
  ];
}
