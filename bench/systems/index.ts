import { actormesh } from './actormesh.js';
import { redis } from './redis.js';
import type { System } from './system.js';

/** The first is the one that ratios compare with the others. */
export const SYSTEMS: readonly System[] = [actormesh, redis];
