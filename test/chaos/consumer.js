import { setTimeout as sleep } from 'node:timers/promises';
import { FOLLOW_UP_TOPIC, newRun } from './follow-ups.js';
import { now } from './history.js';
import { TRANSPORTS } from './transports.js';

const NACK_CHANCE = 0.03;
/** Holding events for a while gives a second holder of their key the time to show. */
const WORK_MS_MAX = 20;
const RECONNECT_MS = 20;

/** Consumes over one transport until the signal aborts, and records all that it does. With `runs`, it acks with follow-ups. */
export async function consume(options) {
  const { history, endpoints, random, signal, fail, group, clientId, transport, runs } = options;
  const { hold, isConnection } = TRANSPORTS[transport];

  /** Nacks poison always and the rest now and then, and gives back what follows a nack. */
  function judge(entries) {
    const failedKeys = new Set();
    return entries.map(({ event, attempt }) => {
      if (failedKeys.has(event.partitionkey)) return 'release';
      if (event.type !== 'poison' && (attempt > 1 || random() >= NACK_CHANCE)) return 'ack';
      failedKeys.add(event.partitionkey);
      return 'nack';
    });
  }

  async function settle(kind, receipts, overSocket) {
    const type = kind === 'ack' ? 'ack' : 'nack';
    const deliveryIds = receipts.map(({ deliveryId }) => deliveryId);
    const fields = kind === 'release' ? { deliveryIds, release: true } : { deliveryIds };
    const settlement = { kind, startMs: now(), confirmedMs: Infinity };
    for (const receipt of receipts) receipt.settlement = settlement;
    if (!(await overSocket?.(type, fields))) await endpoints.post(`/events/${type}`, fields);
    settlement.confirmedMs = now();
  }

  async function ackWithFollowUps(receipt) {
    const run = newRun(runs, receipt.id);
    const publish = run.followUps.map(
      ({ text }) => `{"topic":"${FOLLOW_UP_TOPIC}","event":${text}}`,
    );
    const body = `{"deliveryId":"${receipt.deliveryId}","publish":[${publish}]}`;
    receipt.settlement = { kind: 'ack', startMs: now(), confirmedMs: Infinity };
    run.isPublished = (await endpoints.post('/events/ack', body)).published;
    receipt.settlement.confirmedMs = now();
  }

  async function receive(holder, entries, overSocket) {
    const receipts = entries.map(({ event, deliveryId, text, partition, offset, attempt }) => {
      return { holder, atMs: now(), id: event.id, deliveryId, text, partition, offset, attempt };
    });
    history.receipts.push(...receipts);
    const kinds = judge(entries);
    await sleep(random() * WORK_MS_MAX);
    for (const kind of ['ack', 'nack', 'release']) {
      const chosen = receipts.filter((_, index) => kinds[index] === kind);
      if (kind === 'ack' && runs) await Promise.all(chosen.map(ackWithFollowUps));
      else if (chosen.length > 0) await settle(kind, chosen, overSocket);
    }
  }

  while (!signal.aborted) {
    await endpoints.retrying(async (api) => {
      const holder = {
        group,
        transport,
        isConnection,
        url: api.url,
        beganMs: now(),
        droppedMs: Infinity,
      };
      const place = history.holders.push(holder) - 1;
      const onEntries = (...args) => receive(place, ...args).catch(fail);
      await hold({ api, clientId, signal, receive: onEntries });
      if (isConnection) holder.droppedMs = now();
    });
    if (isConnection) await sleep(RECONNECT_MS);
  }
}
