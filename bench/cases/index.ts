import type { Case } from './case.js';
import { footprint } from './footprint.js';
import { latency } from './latency.js';
import { throughput } from './throughput.js';

export const CASES: readonly Case[] = [throughput, latency, footprint];
