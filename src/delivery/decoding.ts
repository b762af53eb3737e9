import {
  DECODING_ALLOWANCE_MS,
  type Rejection,
  type Settlement,
} from '../actors/topics/protocol.js';
import { ignore } from '../lib/async.js';
import type { Clock } from '../lib/clock.js';
import { LeaseRenewer } from '../lib/lease-renewer.js';
import { toErrorBody } from '../model/errors.js';
import type { Decode, DecodeResult, Framing } from '../model/framing.js';

interface Deliverable {
  readonly json: Uint8Array;
}

export interface DecodingLeases<Delivery> {
  readonly clock: Clock;
  readonly decode: Decode;
  readonly tenant: string;
  readonly framing: Framing;
  /** How long the consumer is to have, once it is sent a delivery. */
  readonly leaseMs: number;
  readonly settle: (deliveries: Delivery[], settlement: Settlement | Rejection) => Promise<void>;
}

/**
 * Resolves to the deliveries that can be sent, decoded. Those that never can become dead letters,
 * and those that cannot yet go back at no cost, in both cases before the cursor is pulled again:
 * otherwise it would lease a key's later events ahead of them.
 */
export async function decodeDeliveries<Delivery extends Deliverable>(
  deliveries: readonly Delivery[],
  { clock, decode, tenant, framing, leaseMs, settle }: DecodingLeases<Delivery>,
): Promise<{ decoded: Delivery[]; isObstructed: boolean }> {
  // The time that decoding takes is ours, and must not use up an attempt.
  const renewal = { kind: 'extend', ackTimeoutMs: leaseMs + DECODING_ALLOWANCE_MS } as const;
  const renewer = new LeaseRenewer(clock, () => {
    settle([...deliveries], renewal).catch(ignore);
    return DECODING_ALLOWANCE_MS;
  });
  renewer.schedule(DECODING_ALLOWANCE_MS);
  const { outcomes, obstacle } = await decode({
    tenant,
    framing,
    events: deliveries.map(({ json }) => json),
  }).catch((error: unknown): DecodeResult => ({ outcomes: [], obstacle: toErrorBody(error) }));
  renewer.stop();

  const decoded: Delivery[] = [];
  const rejected: Delivery[] = [];
  const reasons: string[] = [];
  const deferred: Delivery[] = [];
  deliveries.forEach((delivery, place) => {
    const outcome = outcomes[place];
    if (outcome === undefined) return deferred.push(delivery);
    if (outcome instanceof Uint8Array) return decoded.push({ ...delivery, json: outcome });
    reasons.push(`${outcome.code}: ${outcome.error}`);
    return rejected.push(delivery);
  });
  await Promise.all([
    rejected.length > 0 && settle(rejected, { kind: 'reject', reasons }),
    deferred.length > 0 && settle(deferred, { kind: 'nack', release: true }),
  ]);
  return { decoded, isObstructed: obstacle !== undefined };
}
