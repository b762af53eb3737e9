import { Counter, Gauge, Registry } from 'prom-client';
import type { Supervisors } from '../connectors/runtime/supervisors.js';
import type { ConnectorStatus } from '../model/connectors/definition.js';

type Reading = [name: string, help: string, read: (status: ConnectorStatus) => number | null];

const READINGS: readonly Reading[] = [
  ['published_total', 'Events that the source has published', (status) => status.sourcePublished],
  ['written_total', 'Events that the sink has written', (status) => status.sinkProcessed],
  ['refused_total', 'Records set aside, and events dead-lettered', (status) => status.refused],
  ['failures_total', 'Runs that have failed', (status) => status.failures],
  ['up', 'Whether it is running', (status) => Number(status.state === 'running')],
  ['lag', 'Events that wait, where that is known', (status) => status.lag],
];

/** In Prometheus's text format. */
export function metricsOf(roster: Supervisors): Promise<string> {
  const registry = new Registry();
  for (const [suffix, help, read] of READINGS) {
    const name = `actormesh_connector_${suffix}`;
    const options = { name, help, labelNames: ['connector'], registers: [registry] };
    const metric = suffix.endsWith('_total') ? new Counter(options) : new Gauge(options);
    for (const { job, status } of roster.all) {
      const value = read(status.snapshot());
      if (value !== null) metric.inc({ connector: job.definition.id }, value);
    }
  }
  return registry.metrics();
}
