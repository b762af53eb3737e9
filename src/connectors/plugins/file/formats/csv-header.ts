// Whether the first row of a CSV file is a header. Nothing in the format says so.
import { isSureName, isUsualName } from './column-names.js';

/** A number, an amount, a date or a time, in any spelling; or an address, or a UUID. */
const VALUE =
  /^(?=.*\d)(?:[^\p{L}]|(?<=\d)[TZe])+$|^(?:true|false|localhost)$|^[^\s@]+@[^\s@.]+\.\S+$|^\w+:\/\/|^[\da-f]{8}-[\da-f-]{27}$/iu;
/** What people write in a cell that has no value. */
const MISSING =
  /^(?:|-+|\?|n[/.-]?a\.?|#n\/a|\\N|nan|null|nil|none|unknown|undefined|missing|absent|pending|never|free|error|tb[acd])$/i;
/** A year, a month or a day. Tables of figures have these as the names of columns. */
const PERIOD = /^(?:19|20)\d\d(?:-\d\d){0,2}$/;
/** Such as `A-17` or `2 kg`. */
const HAS_DIGIT = /\d/;

interface SampledColumn {
  /** Its cell in the first row. */
  readonly cell: string;
  readonly below: readonly string[];
}

export type HeaderGuess =
  { readonly is: 'header' | 'unclear' } | { readonly is: 'data'; readonly cell: string };

const isValue = (cell: string) => VALUE.test(cell);
const isMost = <T>(all: readonly T[], test: (each: T) => boolean) =>
  2 * all.filter(test).length > all.length;
/** `Q1` and `Q22` have one shape. */
const shapeOf = (cell: string) => cell.replace(/\d+/g, '0');

const recurs = ({ cell, below }: SampledColumn) =>
  below.some((each) => shapeOf(each) === shapeOf(cell));

/** The row right below a header may have units. */
const isWordAboveValues = ({ cell, below }: SampledColumn) =>
  !/^\d/.test(cell) && isMost(below, isValue) && below.slice(1).every(isValue);

const isWordAboveCodes = ({ cell, below }: SampledColumn) =>
  !HAS_DIGIT.test(cell) && isMost(below, (each) => HAS_DIGIT.test(each));

const isLowerAboveCapitals = ({ cell, below }: SampledColumn) =>
  /^\p{Ll}\S*$/u.test(cell) && below.length > 1 && below.every((each) => /^\p{Lu}/u.test(each));

/** `ID` above `TX` is Idaho. */
const isAmongInitials = ({ cell, below }: SampledColumn) =>
  below.length > 0 && [cell, ...below].every((each) => /^[A-Z]{2}$/.test(each));

const isPeriodAboveFigures = ({ cell, below }: SampledColumn) =>
  PERIOD.test(cell) && !isMost(below, (each) => PERIOD.test(each));

/** `earlier` are the columns of the file that was rotated before this one. */
export function guessHeader(
  first: readonly string[],
  rows: readonly (readonly string[])[],
  earlier: readonly string[],
): HeaderGuess {
  // Files that were joined repeat their header.
  const others = rows.filter((row) => first.some((cell, column) => cell !== row[column]?.trim()));
  const filled = first
    .map((cell, column) => ({
      cell,
      below: others.map((row) => row[column]?.trim() ?? '').filter((each) => !MISSING.test(each)),
    }))
    .filter(({ cell }) => !MISSING.test(cell));
  const known = new Set(earlier);
  const isName = (cell: string) => known.has(cell) || (isUsualName(cell) && !isValue(cell));
  const isNamed = (column: SampledColumn) => isName(column.cell) && !isAmongInitials(column);

  const labels = filled.filter((column) => !isPeriodAboveFigures(column));
  const hasPeriods =
    others.length > 0 && filled.length - labels.length > 1 && isMost(labels, isNamed);
  const columns = hasPeriods ? labels : filled;
  const areAllNamed = columns.length > 1 && columns.every(isNamed);
  const hasValuesBelow = columns.some(isWordAboveValues);

  // A list of words may well have `word` in it, below the header `word,count`.
  const likeData = columns.find(
    (column) => isValue(column.cell) || (recurs(column) && !(areAllNamed && hasValuesBelow)),
  );
  if (likeData) return { is: 'data', cell: likeData.cell };
  if (areAllNamed || hasPeriods) return { is: 'header' };

  // As in `host,db` above `port,5432`, where each row has a name and its value.
  const [left] = columns;
  const listsNames =
    left?.below.length && isNamed(left) && !isMost(left.below, (each) => !isName(each));
  if (first.length <= 2 && listsNames) return { is: 'unclear' };

  const isSure = (column: SampledColumn) =>
    isNamed(column) && (isSureName(column.cell) || isWordAboveCodes(column));
  const isHeader =
    hasValuesBelow ||
    isMost(columns, isNamed) ||
    (others.length > 0 && columns.some(isSure)) ||
    (columns.length > 1 && columns.every(isLowerAboveCapitals));
  if (isHeader) return { is: 'header' };
  // A writer that gave its columns usual names would do so again.
  const goesOn = left && isMost(earlier, isUsualName) && !first.some((cell) => known.has(cell));
  return goesOn ? { is: 'data', cell: left.cell } : { is: 'unclear' };
}
