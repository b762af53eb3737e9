import { settlesWithin } from '../../lib/async.js';
import type { Clock } from '../../lib/clock.js';

/** Extra time for the answer to arrive after the wait has ended. */
const ANSWER_MS = 250;

/**
 * The answer to a message that may be parked for `waitMs`, or undefined once that is over. When
 * its actor moves, the message is sent again, and by itself would wait the whole time anew.
 */
export async function withinWait<T>(
  clock: Clock,
  waitMs: number,
  asking: Promise<T>,
): Promise<T | undefined> {
  return (await settlesWithin(clock, waitMs + ANSWER_MS, asking)) ? asking : undefined;
}
