// Whether the first row of a CSV file is a header. Nothing in the format says so.

/** A number, an amount, a date or a time, in any spelling; or an address, or a UUID. */
const VALUE =
  /^[^\p{L}]*\d(?:[^\p{L}]|(?<=\d)[TZe])*$|^(?:true|false)$|^\S+@\S+\.\S+$|^\w+:\/\/|^[\da-f]{8}-[\da-f-]{27}$/iu;
const MISSING = /^(?:|-+|\?|n\/?a|nan|null|nil|none|unknown|tbd)$/i;
const IDENTIFIER = /^[a-z][\w.]*$/;
/** Words that end the names of columns, and seldom a cell of data. */
const COLUMN_WORD =
  /(?:^|[\s_.-])(?:id|key|(?:first|last|user|sur)?name|title|type|status|code|value|text|message|description|comment|note|label|category|date|time|e-?mail|phone|address|city|country|region|url|user|customer|product|sku|amount|price|total|quantity)s?$/i;

/** `Q1` and `Q22` have one shape. */
const shapeOf = (cell: string) => cell.replace(/\d+/g, '0');
const isMost = (cells: readonly string[], test: (cell: string) => boolean) =>
  2 * cells.filter(test).length > cells.length;

export type Verdict =
  { readonly is: 'header' | 'unclear' } | { readonly is: 'data'; readonly cell: string };

/** `names` are columns that are known to exist, from the settings or from an earlier header. */
export function judgeFirstRow(
  first: readonly string[],
  rows: readonly (readonly string[])[],
  names: readonly string[],
): Verdict {
  // Files that were joined repeat their header.
  const others = rows.filter((row) => first.some((cell, column) => cell !== row[column]?.trim()));
  const columns = first
    .map((cell, column) => ({
      cell,
      below: others.map((row) => row[column]?.trim() ?? '').filter((each) => !MISSING.test(each)),
    }))
    .filter(({ cell }) => !MISSING.test(cell));
  const known = new Set(names);
  if (columns.some(({ cell }) => known.has(cell))) return { is: 'header' };

  const likeData = columns.find(
    ({ cell, below }) =>
      VALUE.test(cell) || isMost(below, (each) => shapeOf(each) === shapeOf(cell)),
  );
  if (likeData) return { is: 'data', cell: likeData.cell };

  const isLowerCase = columns.every(({ cell }) => IDENTIFIER.test(cell));
  const standsOut = columns.some(
    ({ cell, below }) =>
      isMost(below, (each) => VALUE.test(each) || (/^\S*\d\S*$/.test(each) && !/\d/.test(cell))) ||
      (isLowerCase && below.length > 0 && below.every((each) => /^\p{Lu}/u.test(each))),
  );
  const isWorded = isMost(
    columns.map(({ cell }) => cell.replace(/(?<=[a-z])(?=[A-Z])/g, ' ')),
    (cell) => COLUMN_WORD.test(cell),
  );
  return { is: standsOut || isWorded ? 'header' : 'unclear' };
}
