import { crc32 } from 'node:zlib';
import { range } from '../../../lib/collections.js';
import type { MeshEvent } from '../../../model/event/index.js';
import type { Identity } from '../../../model/identity.js';
import type { Delays, Schedule, Timing } from '../../../model/schedule.js';
import type { Topic } from '../../../model/topic.js';
import { type Address, addressOf } from '../../runtime/address.js';
import type { Append } from '../protocol.js';
import type { SearchQuery } from '../search-protocol.js';

/** The schedule actors of each topic. Part of the stored format: a name hashes to one of them. */
export const SLOTS = 4;

/** What one turn reads for a list or a search, so that it does not hold up what is due. */
export const PAGE = { entries: 1000, bytes: 1024 * 1024 };

export interface DelayEvents extends Pick<Append, 'chain'> {
  readonly events: readonly MeshEvent[];
  readonly delay: Delays;
}

export interface DelayReceipt {
  /** For each event. For a duplicate, that of its first copy. */
  readonly deliverAtMs: readonly number[];
  /** The indexes of the events that had been stored before. */
  readonly duplicates: readonly number[];
}

export interface PutSchedule extends Pick<Append, 'chain'> {
  readonly name: string;
  readonly timing: Timing;
  readonly event: MeshEvent;
  /** Null for an operator. */
  readonly by: Identity | null;
}

export interface Cancellation {
  readonly isCancelled: boolean;
  readonly firedAtMs: number | null;
}

export interface SchedulePage {
  /** In the order of their names. */
  readonly schedules: readonly Schedule[];
  readonly hasMore: boolean;
}

export interface ScheduledCounts {
  readonly events: number;
  readonly schedules: number;
  readonly nextAtMs: number | null;
}

export interface ScheduledSearch extends Pick<SearchQuery, 'id' | 'key' | 'either'> {
  readonly among: 'events' | 'schedules';
  /** The `next` of the page before, or empty. */
  readonly from: string;
}

export interface ScheduledHit {
  readonly dueMs: number;
  /** Null for a delayed event. */
  readonly schedule: string | null;
  readonly json: Uint8Array;
}

export interface ScheduledPage {
  readonly hits: readonly ScheduledHit[];
  readonly next: string | null;
}

export interface ScheduleProtocol {
  delay(delay: DelayEvents): DelayReceipt;
  put(put: PutSchedule): Schedule;
  get(name: string): Schedule | null;
  cancel(name: string): Cancellation | null;
  /** Those that are still to fire. */
  list(list: { after: string; max: number }): SchedulePage;
  /** Unless it is asked for `exactly`, it costs no write, and a deposed owner may answer. */
  count(options: { exactly: boolean }): ScheduledCounts;
  search(search: ScheduledSearch): ScheduledPage;
  /** Answers once it has cleared away what it held, if its topic was deleted. */
  refresh(nothing: null): void;
}

export type ScheduleAddress = Address<ScheduleProtocol>;

export function scheduleAddress({ tenant, incarnation }: Topic, slot: number): ScheduleAddress {
  return addressOf('schedule', tenant, `${incarnation}/${slot}`);
}

export function scheduleAddresses(topic: Topic): ScheduleAddress[] {
  return range(SLOTS).map((slot) => scheduleAddress(topic, slot));
}

export function addressOfSchedule(topic: Topic, name: string): ScheduleAddress {
  return scheduleAddress(topic, crc32(name) % SLOTS);
}
