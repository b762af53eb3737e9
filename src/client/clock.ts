import { sleptMsOf } from '#platform';
import { type Clock, systemClock } from '../lib/clock.js';

/** A smaller jump of the wall clock is not worth a look. */
const JUMP_MS = 1000;

let lastLeadMs = systemClock.wallMs() - systemClock.now();
let sleptMs = 0;

/**
 * The steady clock, plus the time that the machine has slept. The mesh's time went on meanwhile, so
 * leases have run out, and a retry could fall outside the deduplication window.
 */
export const clientClock: Clock = {
  ...systemClock,
  now() {
    const steadyMs = systemClock.now();
    const leadMs = systemClock.wallMs() - steadyMs;
    if (leadMs - lastLeadMs > JUMP_MS) sleptMs += sleptMsOf(leadMs - lastLeadMs);
    lastLeadMs = leadMs;
    return steadyMs + sleptMs;
  },
};
