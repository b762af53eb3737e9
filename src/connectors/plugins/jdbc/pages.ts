import type { SortKey, PageRequest, PageRow, SqlTable, TransactionMonitor } from './table.js';

interface Page {
  readonly rows: readonly PageRow[];
  /** The next row, if a transaction has written it and not yet committed. */
  readonly uncommitted?: SortKey;
  /** No more rows of its last row's value can follow. */
  readonly endsValue: boolean;
}

/** The pages of a request, up to its end or to a row that is not committed. The last may be empty. */
export async function* pagesOf(
  table: SqlTable,
  monitor: TransactionMonitor | undefined,
  first: PageRequest,
): AsyncGenerator<Page> {
  for (let request = first; ;) {
    // Uncommitted first, so that a row which commits between the two reads is in both.
    const written = await monitor?.readUncommitted?.(request);
    const { rows, uncommitted } = committedPart(await table.readPage(request), written);
    const isFull = rows.length === request.limit;
    const after = rows.at(-1)?.sortKey;
    const endsValue = uncommitted ? uncommitted[0] !== (after ?? request.after)?.[0] : !isFull;
    // A row that is missing after others may only have changed between the reads, so it is tried again.
    yield { rows, endsValue, uncommitted: after ? undefined : uncommitted };
    if (!after || !(isFull || uncommitted)) return;
    request = { ...request, after };
  }
}

/** The rows that surely come before the first that is written and not committed. */
function committedPart(rows: PageRow[], written: readonly SortKey[] = []) {
  const indexes = new Map(rows.map(({ sortKey }, index) => [JSON.stringify(sortKey), index]));
  let count = 0;
  for (const sortKey of written) {
    const index = indexes.get(JSON.stringify(sortKey));
    if (index === undefined) return { rows: rows.slice(0, count), uncommitted: sortKey };
    count = index + 1;
  }
  return { rows };
}
