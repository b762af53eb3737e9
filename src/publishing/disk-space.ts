import type { Clock } from '../lib/clock.js';
import { MeshError } from '../model/errors.js';

const CHECK_INTERVAL_MS = 100;

export interface DiskSpaceDependencies {
  readonly clock: Clock;
  /** Publishes are refused while the disk has less than this left. */
  readonly minFreeBytes: number;
  readonly storage: { freeBytes(): Promise<number> };
}

/** LMDB needs free pages even to delete, so publishes stop well before the disk is full. */
export function diskSpaceCheck({ clock, storage, minFreeBytes }: DiskSpaceDependencies) {
  let last = { checkedAtMs: -Infinity, freeBytes: Promise.resolve(0) };
  return async (): Promise<void> => {
    if (clock.now() - last.checkedAtMs >= CHECK_INTERVAL_MS)
      last = { checkedAtMs: clock.now(), freeBytes: storage.freeBytes() };
    if ((await last.freeBytes) >= minFreeBytes) return;
    throw new MeshError(
      'DISK_FULL',
      `the disk has less than ${minFreeBytes} bytes free (storage.minFreeBytes); make room, then publish again`,
    );
  };
}
