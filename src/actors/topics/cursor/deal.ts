import type { Offer } from './survey.js';

/** Payloads in one answer to a pull. The event that crosses it is the last. */
const HAND_BYTES_MAX = 1024 * 1024;

export interface Taker {
  readonly holder: string;
  readonly wants: number;
  readonly lastAttempts: 'only' | 'never' | 'any';
}

/** What is left after a deal, as far as a waiting consumer cares. */
export interface Leftovers {
  isReadyFor(taker: Omit<Taker, 'wants'>): boolean;
  readonly hasLastAttempt: boolean;
}

function suits(offer: Offer, { holder, lastAttempts }: Taker): boolean {
  if (offer.lane.holder !== null && offer.lane.holder !== holder) return false;
  return lastAttempts === 'any' || offer.isLastAttempt === (lastAttempts === 'only');
}

/**
 * Shares offers among takers: first an even part each, and then the rest to whoever has room.
 * Each hand is in the order of offsets. Marks the lanes that it hands out.
 */
export function deal(
  offers: readonly Offer[],
  takers: readonly Taker[],
): { hands: Offer[][]; leftovers: Leftovers } {
  const seats = takers.map((taker) => ({ taker, hand: [] as Offer[], bytes: 0 }));
  const hungry = seats.filter(({ taker }) => taker.wants > 0);
  const quotas =
    hungry.length > 1 ? [Math.ceil(offers.length / hungry.length), Infinity] : [Infinity];
  let left = offers;
  for (const quota of quotas) {
    for (const seat of hungry) {
      const { taker, hand } = seat;
      const max = Math.min(quota, taker.wants);
      if (hand.length >= max) continue;
      left = left.filter((offer) => {
        if (hand.length >= max || seat.bytes >= HAND_BYTES_MAX || !suits(offer, taker)) return true;
        offer.lane.holder = taker.holder;
        hand.push(offer);
        seat.bytes += offer.entry.bytes;
        return false;
      });
    }
  }
  const hands = seats.map(({ hand }) => hand.sort((a, b) => a.entry.offset - b.entry.offset));
  return { hands, leftovers: summarise(left) };
}

function summarise(offers: readonly Offer[]): Leftovers {
  const readyFor = new Set<string | null>();
  let hasLastAttempt = false;
  for (const { lane, isLastAttempt } of offers) {
    if (isLastAttempt) hasLastAttempt = true;
    else readyFor.add(lane.holder);
  }
  return {
    hasLastAttempt,
    isReadyFor: ({ holder, lastAttempts }) =>
      readyFor.has(null) || readyFor.has(holder) || (hasLastAttempt && lastAttempts === 'any'),
  };
}

/** How many more offers it would take to serve every taker and still have one to announce. */
export function shortfall(offers: readonly Offer[], takers: readonly Taker[]): number {
  const byHolder = new Map<string | null, number>();
  for (const { lane } of offers) byHolder.set(lane.holder, (byHolder.get(lane.holder) ?? 0) + 1);
  let needed = 0;
  for (const { holder, wants } of takers)
    needed += Math.max(0, wants + 1 - (byHolder.get(holder) ?? 0));
  return needed - (byHolder.get(null) ?? 0);
}
