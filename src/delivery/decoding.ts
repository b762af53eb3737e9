import {
  DECODING_ALLOWANCE_MS,
  type Rejection,
  type Settlement,
} from '../actors/topics/protocol.js';
import type { Clock } from '../lib/clock.js';
import { LeaseRenewer } from '../lib/lease-renewer.js';
import { fromErrorBody } from '../model/errors.js';
import type { Decode, Framing } from '../model/framing.js';
import type { Delivery, DeliveryBatch } from './batch.js';
import { fitDecoded } from './budget/decoded-size.js';
import type { ReadSize } from './budget/read-size.js';

interface DecodingOptions {
  readonly clock: Clock;
  readonly decode: Decode;
  readonly readSize: ReadSize;
  /** Of the decoded events. It is asked once they are there. */
  readonly maxBytes: () => number;
  /** How long the consumer is to have, once it is sent a delivery. */
  readonly leaseMs: number;
  readonly settle: (batch: DeliveryBatch, settlement: Settlement | Rejection) => Promise<void>;
  readonly onFailure: (error: unknown) => undefined;
}

/**
 * Resolves to the deliveries that can be sent, decoded. Those that never can become dead letters,
 * and those that cannot yet go back at no cost, in both cases before the cursor is pulled again:
 * otherwise it would lease a key's later events ahead of them.
 */
export async function decodeBatch(
  batch: DeliveryBatch,
  framing: Framing,
  { clock, decode, readSize, maxBytes, leaseMs, settle, onFailure }: DecodingOptions,
): Promise<{ batch: DeliveryBatch | undefined; isObstructed: boolean }> {
  // The time that decoding takes is ours, and must not use up an attempt.
  const renewal = { kind: 'extend', ackTimeoutMs: leaseMs + DECODING_ALLOWANCE_MS } as const;
  const renewer = new LeaseRenewer(clock, () => {
    settle(batch, renewal).catch(onFailure);
    return DECODING_ALLOWANCE_MS;
  });
  renewer.schedule(DECODING_ALLOWANCE_MS);
  const { tenant } = batch.source.topic;
  const events = batch.deliveries.map(({ json }) => json);
  const result = await decode({ tenant, framing, events }).catch(onFailure);
  renewer.stop();
  if (result?.obstacle) onFailure(fromErrorBody(result.obstacle));
  const { outcomes, growth } = fitDecoded(events, result?.outcomes ?? [], maxBytes());
  readSize.noteGrowth(growth);
  if (outcomes.length === 0) readSize.noteNeed(events[0]?.length ?? 0);

  const decoded: Delivery[] = [];
  const rejected: Delivery[] = [];
  const reasons: string[] = [];
  const deferred: Delivery[] = [];
  batch.deliveries.forEach((delivery, index) => {
    const outcome = outcomes[index];
    if (outcome === undefined) return deferred.push(delivery);
    if (outcome instanceof Uint8Array) return decoded.push({ ...delivery, json: outcome });
    reasons.push(`${outcome.code}: ${outcome.error}`);
    return rejected.push(delivery);
  });
  const batchOf = (deliveries: Delivery[]) => ({ ...batch, deliveries });
  try {
    await Promise.all([
      rejected.length > 0 && settle(batchOf(rejected), { kind: 'reject', reasons }),
      deferred.length > 0 && settle(batchOf(deferred), { kind: 'nack', release: true }),
    ]);
  } catch (error) {
    onFailure(error);
    // The pull then counts as lost, which undoes its leases.
    return { batch: undefined, isObstructed: true };
  }
  const isObstructed = !result || result.obstacle !== undefined;
  return { batch: decoded.length > 0 ? batchOf(decoded) : undefined, isObstructed };
}
