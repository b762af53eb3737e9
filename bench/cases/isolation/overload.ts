import { request } from 'node:http';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { range } from '../../../src/lib/collections.js';
import type { Case } from '../case.js';
import { type Scenario, scenarioCase } from './scenario.js';

const EVENTS = 200_000;
const SECONDS = 15;
const MARK = '00000000';

/** Makes batches of events that no other batch has. Copying one is far cheaper than writing it. */
function batchMaker(): () => Buffer {
  const line = (id: number) =>
    `{"specversion":"1.0","id":"${1e6 + id}","type":"t","source":"${MARK}"}\n`;
  const template = Buffer.from(range(EVENTS).map(line).join(''));
  const [firstAt, step] = [line(0).lastIndexOf(MARK), line(0).length];
  let made = 0;
  return () => {
    const batch = Buffer.from(template);
    const mark = Buffer.from(String(++made).padStart(MARK.length, '0'));
    for (let at = firstAt; at < batch.length; at += step) batch.set(mark, at);
    return batch;
  };
}

/** Resolves to the status, or to 0 if there was no answer. */
function post(url: string, body: Buffer): Promise<{ status: number; retryAfterMs: number }> {
  return new Promise((resolve) => {
    const sent = request(url, { method: 'POST', agent: false }, ({ statusCode = 0, headers }) => {
      resolve({ status: statusCode, retryAfterMs: 1000 * Number(headers['retry-after'] ?? 0) });
      sent.destroy();
    });
    sent.on('error', () => resolve({ status: 0, retryAfterMs: 1000 })).end(body);
  });
}

/** A sender repeats a refused batch after `Retry-After`, and follows a stored one with a new one. */
async function flood(scenario: Scenario, senders: number) {
  const url = `${scenario.url}/events/publish-batch?topic=flood`;
  const nextBatch = batchMaker();
  await post(url, nextBatch());
  const batches: Buffer[] = [];
  // The neighbour is on this thread too.
  while (batches.push(nextBatch()) < senders) await nextTurn();
  const outcomes = { stored: 0, refused: 0, failed: 0 };
  const startMs = performance.now();
  let lastStoredMs = startMs;
  async function send(first: Buffer): Promise<void> {
    for (let batch = first; performance.now() < startMs + SECONDS * 1000;) {
      const { status, retryAfterMs } = await post(url, batch);
      outcomes[status === 202 ? 'stored' : status === 429 ? 'refused' : 'failed'] += 1;
      if (status === 202) [lastStoredMs, batch] = [performance.now(), nextBatch()];
      else await sleep(retryAfterMs);
    }
  }
  scenario.peakMb = 0;
  const { cpuMs } = await scenario.costOf(() => Promise.all(batches.map(send)));
  const events = outcomes.stored * EVENTS;
  return {
    'events/s': [(events * 1000) / (lastStoredMs - startMs)],
    'server CPU, µs/event': [(cpuMs * 1000) / events],
    'peak memory, MB': [scenario.peakMb],
    'batches stored': [outcomes.stored],
    'answers of 429': [outcomes.refused],
    'other failures': [outcomes.failed],
  };
}

export const overload: Case = scenarioCase(
  'overload',
  `Senders of batches of ${EVENTS} tiny events, for ${SECONDS} s.`,
  { '100 senders': 100, '1 sender': 1 },
  flood,
);
