import { groupBy } from '../../../../lib/collections.js';
import type { Lane, Offer } from './ready-events.js';

/** Payloads in one answer to a pull. The event that crosses it is the last. */
const HAND_BYTES_MAX = 1024 * 1024;

export interface Taker {
  readonly holder: string;
  readonly wants: number;
  readonly lastAttempts: 'only' | 'never' | 'any';
}

/** What is left after a deal, as far as a waiting consumer cares. */
export type Leftovers = (taker: Omit<Taker, 'wants'>) => {
  ready: boolean;
  lastAttemptReady: boolean;
};

interface Seat {
  readonly taker: Taker;
  readonly hand: Offer[];
  bytes: number;
  /** The lanes on offer that it holds. */
  lanes: number;
}

/**
 * Shares offers among takers: first an even part of the lanes each, and then the rest to whoever
 * has room. Each hand is in the order of offsets. Marks the lanes that it hands out.
 */
export function deal(
  offers: readonly Offer[],
  takers: readonly Taker[],
): { hands: Offer[][]; leftovers: Leftovers } {
  const seats = takers.map((taker): Seat => ({ taker, hand: [], bytes: 0, lanes: 0 }));
  const hungry = seats.filter(({ taker }) => taker.wants > 0);
  let left = offers;
  let draining = new Set<Lane>();
  if (hungry.length > 1) {
    const lanes = new Set(offers.map(({ lane }) => lane));
    const held = groupBy(lanes, ({ holder }) => holder);
    held.delete(null);
    for (const seat of hungry) seat.lanes = held.get(seat.taker.holder)?.length ?? 0;
    const consumers = held.size + hungry.filter((seat) => seat.lanes === 0).length;
    const evenPart = Math.ceil(lanes.size / consumers);
    if (hungry.some((seat) => seat.lanes < evenPart)) draining = surplus(held.values(), evenPart);
    for (const seat of hungry) left = fill(seat, left, evenPart, draining);
  }
  for (const seat of hungry) left = fill(seat, left, Infinity, draining);
  const hands = seats.map(({ hand }) => hand.sort((a, b) => a.entry.offset - b.entry.offset));
  return { hands, leftovers: summarise(left) };
}

/**
 * A busy key never runs dry by itself, so the first consumer to come would keep all keys for good.
 * Those beyond its part get no more events, and so come free. The quickest to drain are chosen.
 */
function surplus(lanesByHolder: Iterable<Lane[]>, evenPart: number): Set<Lane> {
  return new Set(
    [...lanesByHolder].flatMap((own) => own.sort((a, b) => b.leases - a.leases).slice(evenPart)),
  );
}

/** Moves into the seat's hand what it can take, and returns the other offers. */
function fill(
  seat: Seat,
  offers: readonly Offer[],
  lanesMax: number,
  draining: ReadonlySet<Lane>,
): readonly Offer[] {
  const { holder, wants, lastAttempts } = seat.taker;
  const isFull = () => seat.hand.length >= wants || seat.bytes >= HAND_BYTES_MAX;
  if (isFull()) return offers;
  return offers.filter((offer) => {
    const { lane, entry, isLastAttempt } = offer;
    const mayHold =
      lane.holder === null ? seat.lanes < lanesMax : lane.holder === holder && !draining.has(lane);
    const isWanted = lastAttempts === 'any' || isLastAttempt === (lastAttempts === 'only');
    if (isFull() || !mayHold || !isWanted) return true;
    if (lane.holder === null) seat.lanes += 1;
    lane.holder = holder;
    seat.hand.push(offer);
    seat.bytes += entry.bytes;
    return false;
  });
}

function summarise(offers: readonly Offer[]): Leftovers {
  // The holders that there are offers for. Null stands for anyone.
  const ordinaryFor = new Set<string | null>();
  const lastFor = new Set<string | null>();
  for (const { lane, isLastAttempt } of offers) {
    (isLastAttempt ? lastFor : ordinaryFor).add(lane.holder);
  }
  return ({ holder, lastAttempts }) => {
    const ready = ordinaryFor.has(null) || ordinaryFor.has(holder);
    const lastAttemptReady = lastFor.has(null) || lastFor.has(holder);
    return lastAttempts === 'any'
      ? { ready: ready || lastAttemptReady, lastAttemptReady: false }
      : { ready, lastAttemptReady };
  };
}

/** How many more offers it would take to serve every taker and still have one to announce. */
export function shortfall(offers: readonly Offer[], takers: readonly Taker[]): number {
  const byHolder = new Map<string | null, number>();
  for (const { lane } of offers) byHolder.set(lane.holder, (byHolder.get(lane.holder) ?? 0) + 1);
  let needed = 0;
  for (const { holder, wants } of takers) {
    needed += Math.max(0, wants + 1 - (byHolder.get(holder) ?? 0));
  }
  return needed - (byHolder.get(null) ?? 0);
}
