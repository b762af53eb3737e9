import { entryOf } from '../../../../lib/collections.js';
import { defineFormat } from '../../../../storage/ports/format.js';
import type {
  CursorCounts,
  CursorSnapshot,
  UnsettledEvent,
  PullGrant,
  LeaseHolder,
  Phase,
} from './types.js';

/** Stored as their index in this list. */
const PHASES: readonly Phase[] = ['waiting', 'leased', 'blocked', 'pendingDeadLetter'];

type EventRow = readonly [
  /** How far it is behind the position, which is a small number. */
  behind: number,
  key: string | null,
  bytes: number,
  expiresAtMs: number | null,
  phase: number,
  dueMs: number,
  failures: number,
  deliveryCount: number,
  /** An index into `grants`. */
  grant: number | null,
  /** An index into `reasons`. */
  reason: number | null,
];

interface StoredGrant extends Omit<PullGrant, 'holder'> {
  readonly holder: Omit<LeaseHolder, 'processId'> & { readonly boot: string };
}

export interface StoredCursor {
  readonly generation: number;
  /** Of the owner that wrote it. */
  readonly epoch?: number;
  readonly position: number;
  readonly counts: CursorCounts;
  readonly rows: readonly EventRow[];
  readonly grants: readonly StoredGrant[];
  readonly reasons: readonly string[];
}

export const CURSOR_KEYS = 'cursor/';
export const cursorFormat = defineFormat<StoredCursor>('a cursor', 1);

export function toStored(generation: number, snapshot: CursorSnapshot): StoredCursor {
  const { position, counts, unsettled } = snapshot;
  const grants = new Map<PullGrant, number>();
  const reasons = new Map<string, number>();
  const indexIn = <T>(table: Map<T, number>, value: T | null) =>
    value === null ? null : entryOf(table, value, () => table.size);
  const rows = unsettled.map((event): EventRow => [
    position - event.offset,
    event.key,
    event.bytes,
    event.expiresAtMs === Infinity ? null : event.expiresAtMs,
    PHASES.indexOf(event.phase),
    event.dueMs,
    event.failures,
    event.deliveryCount,
    indexIn(grants, event.grant),
    indexIn(reasons, event.reason),
  ]);
  return {
    generation,
    position,
    counts,
    rows,
    grants: Array.from(grants.keys(), ({ holder: { processId, ...holder }, serial }) => ({
      holder: { ...holder, boot: processId },
      serial,
    })),
    reasons: [...reasons.keys()],
  };
}

export function fromStored({
  position,
  counts,
  rows,
  grants: storedGrants,
  reasons,
}: StoredCursor): CursorSnapshot {
  const grants = storedGrants.map(({ holder: { boot, ...holder }, serial }) => ({
    holder: { ...holder, processId: boot },
    serial,
  }));
  const unsettled = rows.map(
    ([
      behind,
      key,
      bytes,
      expiresAtMs,
      phase,
      dueMs,
      failures,
      deliveryCount,
      grant,
      reason,
    ]): UnsettledEvent => ({
      offset: position - behind,
      key,
      bytes,
      expiresAtMs: expiresAtMs ?? Infinity,
      phase: PHASES[phase] ?? 'waiting',
      dueMs,
      failures,
      deliveryCount,
      grant: grant === null ? null : (grants[grant] ?? null),
      reason: reason === null ? null : (reasons[reason] ?? null),
    }),
  );
  return { position, counts, unsettled };
}
