import { MeshError } from '../../model/errors.js';
import type { Fence } from './state-store.js';

function fenced(fence: Fence, storedEpoch: number | undefined): MeshError {
  const cause = storedEpoch === undefined ? 'has not claimed it' : `was deposed by ${storedEpoch}`;
  return new MeshError('FENCED', `the owner of ${fence.actor} at epoch ${fence.epoch} ${cause}`);
}

/** A claim succeeds unless a later epoch got there first. */
export function checkClaim(fence: Fence, storedEpoch: number | undefined): void {
  if (storedEpoch !== undefined && storedEpoch > fence.epoch) throw fenced(fence, storedEpoch);
}

/** A write succeeds only under the epoch of the last claim. */
export function checkHeld<T extends { epoch: number }>(fence: Fence, stored: T | undefined): T {
  if (stored?.epoch !== fence.epoch) throw fenced(fence, stored?.epoch);
  return stored;
}
