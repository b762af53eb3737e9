import { sleep, systemClock } from '../../../lib/clock.js';
import { BadSetting, Json, type Source, type SourceBatch, type SourceRecord } from '../../index.js';
import { BATCH_RECORDS_MAX } from '../common/batch-size.js';
import {
  isDenied,
  isMisdirected,
  readUpTo,
  send,
  summaryOf,
  targetOf,
  withDeadline,
} from '../common/web/request.js';
import { type ExpositionLine, linesOf } from './exposition.js';
import type { SourceConfig } from './settings.js';

/** A page is read whole, so that a slow mesh cannot make a scrape time out. Past it, it fails. */
const PAGE_BYTES_MAX = 32 * 1024 * 1024;

export const scrapeMetrics: Source<SourceConfig> = async function* (config, { signal }) {
  while (!signal.aborted) {
    const startMs = performance.now();
    const time = new Date().toISOString();
    const page = await withDeadline(signal, config.timeoutMs, (until) => scrape(config, until));
    yield* batchesOf(page, time, config.prefixes);
    await sleep(systemClock, startMs + config.intervalMs - performance.now(), signal);
  }
};

async function scrape(config: SourceConfig, signal: AbortSignal): Promise<string> {
  const { url, headers, credential } = targetOf(config.url, config.token);
  const accept = 'text/plain;version=0.0.4';
  const response = await send(url, { headers: { ...headers, accept }, signal });
  if (!response.ok) {
    const summary = await summaryOf(response);
    if (isDenied(response.status)) throw new BadSetting(credential, summary);
    throw isMisdirected(response.status) ? new BadSetting('url', summary) : new Error(summary);
  }
  const page = await readUpTo(response, PAGE_BYTES_MAX);
  const type = response.headers.get('content-type') ?? 'text/plain';
  if (!/^text\/plain\b/i.test(type))
    throw new BadSetting('url', `it serves ${type}, not Prometheus's text format`);
  if (page.length > PAGE_BYTES_MAX)
    throw new BadSetting('url', `it serves more than ${PAGE_BYTES_MAX} bytes`);
  return page.toString();
}

function* batchesOf(page: string, time: string, prefixes = ['']): Generator<SourceBatch> {
  let records: SourceRecord[] = [];
  for (const line of linesOf(page)) {
    if (prefixes.some((prefix) => line.text.startsWith(prefix))) records.push(recordOf(line, time));
    if (records.length < BATCH_RECORDS_MAX) continue;
    yield { records };
    records = [];
  }
  yield { records };
}

/** No scrape is ever read again, so its time can be part of the id. */
function recordOf({ number, text, sample }: ExpositionLine, scrapedAt: string): SourceRecord {
  const id = `${scrapedAt}/${number}`;
  if (!sample) return { id, data: text, fault: `line ${number} is not a sample` };
  const { value, time = scrapedAt, ...series } = sample;
  const data = new Json(`${JSON.stringify(series).slice(0, -1)},"value":${value}}`);
  return { id, type: 'prometheus.sample', key: series.family, subject: series.name, time, data };
}
