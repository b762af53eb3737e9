import { entryOf } from '../../../../lib/collections.js';
import { defineFormat } from '../../../../storage/ports/format.js';
import type {
  CursorCounts,
  LeaseHolder,
  Phase,
  PullGrant,
  Unsettled,
  UnsettledEvent,
} from './types.js';

/** Stored as their index in this list. */
const PHASES: readonly Phase[] = ['waiting', 'leased', 'blocked', 'pendingDeadLetter'];

/** Events that are in the same state, as those of one batch are, with a column for each own fact. */
type Run = readonly [
  phase: number,
  dueMs: number,
  failures: number,
  deliveryCount: number,
  /** An index into `grants`. */
  grant: number | null,
  /** An index into `reasons`. */
  reason: number | null,
  /** Each as its distance from the one before, in this run or the last. */
  offsets: number[],
  keys: (string | null)[],
  bytes: number[],
  expiries: (number | null)[],
];

interface StoredGrant extends Omit<PullGrant, 'holder'> {
  readonly holder: Omit<LeaseHolder, 'workerId'> & { readonly boot: string };
}

export interface StoredEvents {
  readonly runs: readonly Run[];
  readonly grants: readonly StoredGrant[];
  readonly reasons: readonly string[];
  /** The labels of their flows, if any has one, and for each event an index into those or -1. */
  readonly flows?: readonly [labels: string[], indexes: number[]];
  readonly steppedOver: readonly (readonly [
    key: string,
    first: number,
    end: number,
    count: number,
    isCut: boolean,
  ])[];
}

/** What is kept in memory of a page of spilled events. */
export interface SpillPage {
  /** Its record's offsets in the cursor's spill log: one for each event and each range. */
  readonly start: number;
  readonly end: number;
  /** A bit for each of those that has been taken back into memory. */
  readonly taken: Uint8Array;
  /** The rest tell of what is left. A page with no items left is gone. */
  readonly items: number;
  /** Those that were stepped over included. */
  readonly events: number;
  readonly blocked: number;
  readonly firstOffset: number;
  /** Of the queues that start with an event that was sent. Without it, they all do. */
  readonly firstSent?: number;
  /** Of the other queues, and how many events those have. */
  readonly firstUnsent?: number;
  readonly unsent?: number;
  /** Set if its queues wait for the turns of this flow or group of flows, and not for a time. */
  readonly flow?: string;
  readonly dueMs: number;
  /** The policy that `dueMs` holds for. */
  readonly policy: string;
  /** What has been ordered since it was written, and is done when it is read. */
  readonly orders: readonly SpillOrder[];
}

export type SpillOrder = 'unblock' | 'endDelays';

/** A snapshot, or a change to what the snapshot and the changes before it say. */
export interface StoredCursor extends StoredEvents {
  readonly generation: number;
  /** Of the owner that wrote it. */
  readonly epoch?: number;
  /** The subscription's, when it was written. */
  readonly filtersChangedAtMs?: number;
  readonly position: number;
  readonly untouchedFrom: number;
  readonly counts: CursorCounts;
  readonly removed: readonly number[];
  readonly pages: readonly SpillPage[];
}

export const cursorFormat = defineFormat<StoredCursor>('a cursor', 2, fromVersion1);
export const spillPageFormat = defineFormat<StoredEvents>('a page of spilled events', 1);

export function toStored({ events, steppedOver }: Unsettled): StoredEvents {
  const grants = new Map<PullGrant, number>();
  const reasons = new Map<string, number>();
  const indexIn = <T>(table: Map<T, number>, value: T | null) =>
    value === null ? null : entryOf(table, value, () => table.size);
  const runs: Run[] = [];
  let run: Run | undefined;
  let before: UnsettledEvent | undefined;
  for (const event of events) {
    if (!run || !before || !isInSameState(event, before)) {
      const { phase, dueMs, failures, deliveryCount } = event;
      const [grant, reason] = [indexIn(grants, event.grant), indexIn(reasons, event.reason)];
      run = [PHASES.indexOf(phase), dueMs, failures, deliveryCount, grant, reason, [], [], [], []];
      runs.push(run);
    }
    const [, , , , , , offsets, keys, bytes, expiries] = run;
    offsets.push(event.offset - (before?.offset ?? 0));
    keys.push(event.key);
    bytes.push(event.bytes);
    expiries.push(event.expiresAtMs === Infinity ? null : event.expiresAtMs);
    before = event;
  }
  return {
    runs,
    grants: Array.from(
      grants.keys(),
      ({ holder: { id, puller, account, isConnection, workerId }, serial }) => ({
        holder: { id, puller, account, isConnection, boot: workerId },
        serial,
      }),
    ),
    reasons: [...reasons.keys()],
    ...flowsOf(events),
    steppedOver: steppedOver.map(({ key, first, end, count, isCut }) => [
      key,
      first,
      end,
      count,
      isCut,
    ]),
  };
}

function flowsOf(events: readonly UnsettledEvent[]): Pick<StoredEvents, 'flows'> | undefined {
  if (!events.some(({ flow }) => flow)) return undefined;
  const labels = new Map<string, number>();
  const indexes = events.map(({ flow }) => (flow ? entryOf(labels, flow, () => labels.size) : -1));
  return { flows: [[...labels.keys()], indexes] };
}

export function fromStored(stored: StoredEvents): Unsettled {
  const grants = stored.grants.map(({ holder: { boot, ...holder }, serial }) => ({
    holder: { ...holder, workerId: boot },
    serial,
  }));
  const events: UnsettledEvent[] = [];
  const [labels, labelIndexes] = stored.flows ?? [];
  let offset = 0;
  for (const [phase, dueMs, failures, deliveryCount, grant, reason, ...columns] of stored.runs) {
    const [offsets, keys, bytes, expiries] = columns;
    offsets.forEach((distance, index) => {
      events.push({
        offset: (offset += distance),
        key: keys[index] ?? null,
        bytes: bytes[index] ?? 0,
        expiresAtMs: expiries[index] ?? Infinity,
        phase: PHASES[phase] ?? 'waiting',
        dueMs,
        failures,
        deliveryCount,
        grant: grant === null ? null : (grants[grant] ?? null),
        reason: reason === null ? null : (stored.reasons[reason] ?? null),
        flow: labels?.[labelIndexes?.[events.length] ?? -1],
      });
    });
  }
  const steppedOver = stored.steppedOver.map(([key, first, end, count, isCut]) => ({
    key,
    first,
    end,
    count,
    isCut,
  }));
  return { events, steppedOver };
}

function isInSameState(a: UnsettledEvent, b: UnsettledEvent): boolean {
  return (
    a.grant === b.grant &&
    a.phase === b.phase &&
    a.dueMs === b.dueMs &&
    a.failures === b.failures &&
    a.deliveryCount === b.deliveryCount &&
    a.reason === b.reason
  );
}

type Version1 = Pick<
  StoredCursor,
  'generation' | 'epoch' | 'position' | 'counts' | 'grants' | 'reasons'
> & {
  readonly rows: readonly (readonly [
    behindPosition: number,
    key: string | null,
    bytes: number,
    expiresAtMs: number | null,
    phase: number,
    dueMs: number,
    failures: number,
    deliveryCount: number,
    grant: number | null,
    reason: number | null,
  ])[];
};

/** Version 1 had a row for each unsettled event. */
function fromVersion1(value: unknown): StoredCursor {
  const { rows, ...rest } = value as Version1;
  const runs = rows.map(([behind, key, bytes, expiresAtMs, ...state], index): Run => {
    const distance = (rows[index - 1]?.[0] ?? rest.position) - behind;
    return [...state, [distance], [key], [bytes], [expiresAtMs]];
  });
  const untouchedFrom = rest.position;
  return { ...rest, runs, untouchedFrom, steppedOver: [], removed: [], pages: [] };
}
