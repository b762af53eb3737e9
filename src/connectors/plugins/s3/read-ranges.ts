import { hash } from 'node:crypto';

/** Each takes 35 characters of the position. Past it, the two smallest neighbours become one. */
const RANGES_MAX = 768;
/** Objects that are also remembered one by one while the source runs, in about 20 MB. */
const KNOWN_IDS_MAX = 500_000;
const ID_MODULUS = 2 ** 48;
const CHECK_MODULUS = 2 ** 32;
const RANGE_BYTES = 26;

/** An object's version as a number, and its time. */
interface Fingerprint {
  readonly id: number;
  readonly at: number;
}

/** The sums of a set of ids. If two sets differ by one id, their sums give it. */
class IdSums {
  count = 0;
  ids = 0;
  checks = 0;

  add(id: number): void {
    this.join({ count: 1, ids: id, checks: checkOf(id) });
  }

  join(other: Pick<IdSums, 'count' | 'ids' | 'checks'>): void {
    this.count += other.count;
    this.ids = (this.ids + other.ids) % ID_MODULUS;
    this.checks = (this.checks + other.checks) % CHECK_MODULUS;
  }

  equals(other: IdSums): boolean {
    return this.count === other.count && this.ids === other.ids && this.checks === other.checks;
  }

  /** The id by which this set is larger than the other, if that is all their difference. */
  oneMoreThan(other: IdSums): number | undefined {
    const id = (this.ids - other.ids + ID_MODULUS) % ID_MODULUS;
    const check = (this.checks - other.checks + CHECK_MODULUS) % CHECK_MODULUS;
    return this.count === other.count + 1 && check === checkOf(id) ? id : undefined;
  }
}

const checkOf = (id: number) => parseInt(hash('sha256', String(id)).slice(0, 8), 16);

/** The objects between two times that have been read. */
interface TimeRange {
  readonly from: number;
  readonly to: number;
  sums: IdSums;
  /** Their ids, if they are in memory. */
  knownIds?: Set<number>;
  /** The one object of the range that is unread, as the last listing showed. */
  unreadId?: number;
}

/** What the current listing has of a range. */
interface ListedRange {
  readonly sums: IdSums;
  knownIds: Set<number> | undefined;
  hasUnread: boolean;
}

/** Many objects have the same second, so their ids spread them over it. */
export function fingerprintOf(versionId: string, timeMs: number): Fingerprint {
  const id = Buffer.from(versionId, 'base64url').readUIntBE(0, 6);
  return { id, at: Math.max(0, timeMs) + (id % 1000) };
}

/**
 * Any number of objects that have been read, in bounded space: ranges of time, each with the sums of
 * its objects. A listing with other sums shows that something in that range is new or deleted. If
 * neither memory nor the sums tell which, the whole range counts as unread. So an object may be
 * read twice, and none is missed.
 */
export class ReadRanges {
  readonly #knownIdsMax: number;
  #ranges: TimeRange[] = [];
  #listed = new Map<TimeRange, ListedRange>();
  #room = 0;

  constructor(text: string, knownIdsMax = KNOWN_IDS_MAX) {
    this.#knownIdsMax = knownIdsMax;
    const bytes = Buffer.from(text, 'base64');
    for (let at = 0; at < bytes.length; at += RANGE_BYTES) {
      const sums = new IdSums();
      sums.ids = bytes.readUIntBE(at + 12, 6);
      sums.checks = bytes.readUInt32BE(at + 18);
      sums.count = bytes.readUInt32BE(at + 22);
      this.#ranges.push({ from: bytes.readUIntBE(at, 6), to: bytes.readUIntBE(at + 6, 6), sums });
    }
  }

  get text(): string {
    const bytes = Buffer.alloc(this.#ranges.length * RANGE_BYTES);
    for (const [index, { from, to, sums }] of this.#ranges.entries()) {
      const at = index * RANGE_BYTES;
      bytes.writeUIntBE(from, at, 6);
      bytes.writeUIntBE(to, at + 6, 6);
      bytes.writeUIntBE(sums.ids, at + 12, 6);
      bytes.writeUInt32BE(sums.checks, at + 18);
      bytes.writeUInt32BE(sums.count, at + 22);
    }
    return bytes.toString('base64');
  }

  /** Without `isKept`, its id stays out of memory until a listing shows that there is room. */
  add({ id, at }: Fingerprint, isKept = true): void {
    const index = this.#indexOf(at);
    let range = this.#ranges[index];
    if (!range || range.from > at) {
      range = { from: at, to: at, sums: new IdSums(), knownIds: isKept ? new Set() : undefined };
      this.#ranges.splice(index, 0, range);
    }
    range.sums.add(id);
    range.knownIds?.add(id);
    if (range.unreadId === id) range.unreadId = undefined;
    if (this.#ranges.length > RANGES_MAX) this.#mergeSmallest();
  }

  beginListing(): void {
    this.#listed = new Map();
    this.#room = this.#ranges.reduce(
      (room, { knownIds }) => room - (knownIds?.size ?? 0),
      this.#knownIdsMax,
    );
  }

  /** Counts an object of the listing. True if it is known to be unread. */
  isUnread({ id, at }: Fingerprint): boolean {
    const range = this.#ranges[this.#indexOf(at)];
    if (!range || range.from > at) return true;
    const listed = this.#listedOf(range);
    if (range.knownIds ? !range.knownIds.has(id) : range.unreadId === id) {
      listed.hasUnread = true;
      return true;
    }
    listed.sums.add(id);
    if (!range.knownIds && listed.knownIds && listed.knownIds.size > range.sums.count)
      listed.knownIds = undefined;
    listed.knownIds?.add(id);
    return false;
  }

  /**
   * Forgets the objects that the listing lacked. `isStale`: it had unread objects that `isUnread` will
   * recognise only in the next listing. `uncertain`: how many count as unread only to be safe.
   */
  endListing(): { isStale: boolean; uncertain: number } {
    const outcome = { isStale: false, uncertain: 0 };
    let room = this.#knownIdsMax;
    this.#ranges = this.#ranges.filter((range) => this.#listed.has(range));
    // Late objects are most often recent ones, so those ranges get the memory.
    for (const range of this.#ranges.toReversed()) {
      const { sums, knownIds, hasUnread } = this.#listedOf(range);
      const added = sums.oneMoreThan(range.sums);
      const isRead =
        range.knownIds !== undefined ||
        sums.count === 0 ||
        sums.equals(range.sums) ||
        range.sums.oneMoreThan(sums) !== undefined;
      if (isRead) {
        room -= knownIds?.size ?? 0;
        Object.assign(range, { sums, knownIds: room >= 0 || hasUnread ? knownIds : undefined });
        continue;
      }
      outcome.isStale = true;
      if (added !== undefined && !hasUnread) {
        range.unreadId = added;
      } else {
        if (range.sums.count > 0) outcome.uncertain += sums.count;
        Object.assign(range, { sums: new IdSums(), knownIds: new Set(), unreadId: undefined });
      }
    }
    this.#listed = new Map();
    return outcome;
  }

  #listedOf(range: TimeRange): ListedRange {
    let listed = this.#listed.get(range);
    if (!listed) {
      if (!range.knownIds) this.#room -= range.sums.count;
      const knownIds = range.knownIds || this.#room >= 0 ? new Set<number>() : undefined;
      this.#listed.set(range, (listed = { sums: new IdSums(), knownIds, hasUnread: false }));
    }
    return listed;
  }

  /** The index of the first range that does not end before the time. */
  #indexOf(at: number): number {
    let [low, high] = [0, this.#ranges.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.#ranges[middle]?.to ?? at) < at) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  #mergeSmallest(): void {
    let best: { index: number; cost: number; left: TimeRange; right: TimeRange } | undefined;
    for (const [index, left] of this.#ranges.entries()) {
      const right = this.#ranges[index + 1];
      if (!right) break;
      // A merge must not make it forget which objects of a range are still to be read.
      const forgets =
        !left.knownIds !== !right.knownIds || (left.unreadId ?? right.unreadId) !== undefined;
      const cost = left.sums.count + right.sums.count + (forgets ? CHECK_MODULUS : 0);
      if (!best || cost < best.cost) best = { index, cost, left, right };
    }
    if (!best) return;
    const { index, left, right } = best;
    left.sums.join(right.sums);
    const knownIds =
      left.knownIds && right.knownIds && new Set([...left.knownIds, ...right.knownIds]);
    this.#ranges.splice(index, 2, { from: left.from, to: right.to, sums: left.sums, knownIds });
  }
}
