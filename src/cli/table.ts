import { safe } from './terminal.js';

/** Null shows as a dash. */
type TableCell = string | number | null;

/** Headings, and how to get each column's cell from a row. */
export type Columns<Row> = Readonly<Record<string, (row: Row) => TableCell>>;

/** Lays out rows that come a page at a time: the headings come once, and columns only widen. */
export function pagedTable<Row>(columns: Columns<Row>): (rows: readonly Row[]) => string[] {
  const widths: number[] = [];
  return (rows) => {
    if (rows.length === 0) return [];
    const headings = widths.length === 0 ? [Object.keys(columns)] : [];
    const cells = rows.map((row) => Object.values(columns).map((cellOf) => cellOf(row)));
    return align([...headings, ...cells], widths);
  };
}

/** No rows give no lines, not even the headings. */
export function table<Row>(columns: Columns<Row>, rows: readonly Row[]): string[] {
  return pagedTable(columns)(rows);
}

/** One thing's fields, a line each. */
export function details(fields: Readonly<Record<string, TableCell>>): string[] {
  return align(Object.entries(fields), []);
}

/** Widens `widths` to fit. */
function align(rows: readonly (readonly TableCell[])[], widths: number[]): string[] {
  const texts = rows.map((row) => row.map((cell) => safe(String(cell ?? '-'))));
  for (const row of texts) {
    row.forEach((text, column) => (widths[column] = Math.max(widths[column] ?? 0, text.length)));
  }
  return texts.map((row) =>
    row
      .map((text, column) => text.padEnd(widths[column] ?? 0))
      .join('  ')
      .trimEnd(),
  );
}
