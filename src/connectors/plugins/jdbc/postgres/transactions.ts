import type pg from 'pg';
import { isTime } from '../rising-column.js';
import { type SqlColumn, type TransactionMonitor, unsafe } from '../table.js';

// Any role may read pg_locks and pg_prepared_xacts, and a transaction is in pg_locks from its very
// start, long before it has an id. Only the start times in pg_stat_activity need a privilege.

/** The table, its partitions, and what a view reads. Each has a row for each sequence of its columns. */
const RELATIONS = `
  WITH RECURSIVE part (oid) AS (
    SELECT to_regclass($1)::oid
    UNION
    SELECT below.oid FROM part, LATERAL (
      SELECT inhrelid FROM pg_inherits WHERE inhparent = part.oid
      UNION ALL
      SELECT refobjid FROM pg_rewrite JOIN pg_depend ON objid = pg_rewrite.oid
      WHERE ev_class = part.oid AND ev_type = '1'
        AND classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass
    ) below (oid))
  SELECT part.oid, part.oid::regclass::text AS name, relkind AS kind,
    pg_is_in_recovery() AS "isStandby",
    EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = part.oid) AS "isSubscribed",
    attname AS column, seqrelid AS "sequenceOid", seqrelid::regclass::text AS sequence,
    seqcache > 1 AS "isCached", seqcycle OR seqincrement < 0 AS falls
  FROM part JOIN pg_class USING (oid) LEFT JOIN LATERAL (
      SELECT adnum, refobjid FROM pg_attrdef JOIN pg_depend ON objid = pg_attrdef.oid
      WHERE adrelid = part.oid
        AND classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass
      UNION
      SELECT refobjsubid, objid FROM pg_depend
      WHERE refobjid = part.oid AND deptype IN ('a', 'i')
        AND classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass
    ) fed (number, oid) ON fed.oid IN (SELECT seqrelid FROM pg_sequence)
    LEFT JOIN pg_sequence ON seqrelid = fed.oid
    LEFT JOIN pg_attribute ON attrelid = part.oid AND attnum = fed.number`;

/** `nextval` keeps this lock on its sequence until the transaction ends, as a write does on its table. */
const LOCKERS = `
  SELECT DISTINCT virtualtransaction AS id, pid FROM pg_locks
  WHERE relation = ANY ($1) AND mode = 'RowExclusiveLock' AND pid IS NOT NULL
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`;

/**
 * `now()` is the start of a transaction, so any may yet write an old time. After a COMMIT among
 * several statements that were sent at once, it is even the start of the first. Autovacuum has no user.
 */
const TRANSACTIONS = `
  SELECT virtualxid AS id, pid, 1000 * extract(epoch FROM clock_timestamp() -
    least(xact_start, CASE state WHEN 'active' THEN query_start END))::float8 AS "ageMs"
  FROM pg_locks JOIN pg_stat_activity USING (pid)
  WHERE virtualxid = virtualtransaction AND pid <> pg_backend_pid()
    AND datname = current_database() AND usesysid IS NOT NULL`;

const PREPARED = `
  SELECT transaction::text AS id, gid FROM pg_prepared_xacts WHERE database = current_database()`;

const COPIES: Readonly<Record<string, string>> = { f: 'a foreign table', m: 'a materialized view' };

interface Relation {
  readonly oid: number;
  readonly name: string;
  readonly kind: string;
  readonly isStandby: boolean;
  readonly isSubscribed: boolean;
  readonly column: string | null;
  readonly sequenceOid: number | null;
  readonly sequence: string | null;
  readonly isCached: boolean | null;
  readonly falls: boolean | null;
}

export function postgresMonitor(
  client: pg.Client,
  table: string,
  column: SqlColumn,
): TransactionMonitor {
  /** For a serial column: a transaction that holds one of its values has a lock on one of these. */
  let lockedOids: (number | null)[] | undefined;
  return {
    async check() {
      const { rows: relations } = await client.query<Relation>(RELATIONS, [table]);
      for (const { name, kind, isStandby, isSubscribed } of relations) {
        const unseen = "which does not show the writers' open transactions";
        if (isStandby)
          throw unsafe('url', `the server is a standby, ${unseen}`, 'Name the primary');
        const copy = isSubscribed ? 'a logical replica' : COPIES[kind];
        if (copy) throw unsafe('table', `${name} is ${copy}, ${unseen}`, 'Follow the original');
      }
      const isView = relations.some(({ kind }) => kind === 'v');
      const fed = isTime(column.risingType) ? [] : relations;
      const named = fed.filter((each) => each.column === column.name);
      // A view may give the column another name.
      for (const { sequence, isCached, falls } of isView && named.length === 0 ? fed : named) {
        const alter = `Run ALTER SEQUENCE ${sequence ?? ''}`;
        if (isCached) {
          const reason = `each session caches values of ${sequence ?? ''}, and may use one at any later time`;
          throw unsafe('column', reason, `${alter} CACHE 1`);
        }
        if (falls) {
          const reason = `${sequence ?? ''} cycles or counts down`;
          throw unsafe('column', reason, `${alter} NO CYCLE INCREMENT 1`);
        }
      }
      const isSerial = !isView && named.length > 0;
      lockedOids = isSerial
        ? [...relations.map(({ oid }) => oid), ...named.map(({ sequenceOid }) => sequenceOid)]
        : undefined;
      return { isSerial };
    },

    async list() {
      const open = await client.query<{ id: string; pid: number; ageMs?: number | null }>(
        lockedOids ? { text: LOCKERS, values: [lockedOids] } : { text: TRANSACTIONS },
      );
      // Second, so that one which is prepared meanwhile is in at least one of the lists.
      const prepared = await client.query<{ id: string; gid: string }>(PREPARED);
      return [
        ...open.rows.map(({ id, pid, ageMs }) => ({
          id,
          name: `the transaction of process ${pid}`,
          ageMs: ageMs ?? undefined,
        })),
        ...prepared.rows.map(({ id, gid }) => ({
          id,
          name: `the prepared transaction ${JSON.stringify(gid)}`,
          isPrepared: true,
        })),
      ];
    },
  };
}
