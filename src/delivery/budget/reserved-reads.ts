import { type Reservation, type SendBudget, UNRESERVED_BYTES } from './send-budget.js';

// For the reads of one request, which need no window.

const NEVER = new AbortController().signal;
/** More may have come by the time of the next read. */
const HEADROOM = 1.25;

/** For a read whose size is known, or has a known limit. */
export async function withReserved<T>(
  budget: SendBudget,
  bytes: number,
  read: () => Promise<T>,
): Promise<T> {
  const reservation = bytes > UNRESERVED_BYTES ? await budget.reserve(bytes, NEVER) : undefined;
  return read().finally(reservation?.release);
}

/**
 * For a read that answers with `needsBytes` if it has too little. It is then repeated with that
 * much, unless the signal aborts or the deadline comes first. One that may be parked should want nothing.
 */
export async function readWithin<T extends object | null>(
  budget: SendBudget,
  { wanted, signal, deadlineMs }: { wanted: number; signal: AbortSignal; deadlineMs?: number },
  read: (maxBytes: number) => Promise<T>,
): Promise<T> {
  let reservation: Reservation | undefined = budget.reserveOptional(wanted);
  for (;;) {
    const { bytes, release }: Reservation = reservation;
    const answer: T = await read(Math.max(bytes, UNRESERVED_BYTES)).finally(release);
    const { needsBytes }: { needsBytes?: number } = answer ?? {};
    if (!needsBytes) return answer;
    reservation = await budget.reserve(Math.ceil(needsBytes * HEADROOM), signal, {}, deadlineMs);
    if (!reservation) return answer;
  }
}
