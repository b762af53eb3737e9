import { isDeepStrictEqual } from 'node:util';
import { CsvError, parse } from 'csv-parse/sync';
import { BadSetting, Json } from '../../../index.js';
import type { CsvLayout } from '../position.js';
import type { SourceConfig } from '../settings.js';
import { guessHeader, type HeaderGuess } from './csv-header.js';
import { type FileFormat, notText, type FileRow } from './format.js';

const DELIMITERS = [',', ';', '\t', '|'];
/** How many rows the header is checked against. */
const SAMPLE_ROWS = 20;
const QUOTED_LENGTH = 80;
/** Excel's own way to name the delimiter. */
const SEPARATOR_LINE = /^"?sep=([^"\r\n])"?(?:\r\n?|\n)/i;
/** Stops the parser, whose own `to` would count empty rows too. */
const ENOUGH = new Error('enough rows');

interface CsvRow {
  readonly cells: readonly string[];
  readonly start: number;
  readonly end: number;
}

/** The rows that have something in them, up to the first quote that is not closed yet. */
function split(
  bytes: Buffer,
  delimiter: string,
  { ltrim = false, rowsMax = Infinity },
): { found: CsvRow[]; length: number } {
  const found: CsvRow[] = [];
  let length = 0;
  try {
    parse(bytes, {
      delimiter,
      ltrim,
      record_delimiter: ['\r\n', '\n', '\r'],
      relax_column_count: true,
      relax_quotes: true,
      on_record(cells, { bytes: end }) {
        if (widthOf(cells) > 0) found.push({ cells, start: length, end });
        length = end;
        if (found.length === rowsMax) throw ENOUGH;
        return null;
      },
    });
  } catch (error) {
    const isOpen = error instanceof CsvError && error.code === 'CSV_QUOTE_NOT_CLOSED';
    if (!isOpen && error !== ENOUGH) throw error;
  }
  return { found, length };
}

/** Spreadsheets add empty cells at the end. */
const widthOf = (cells: readonly string[]) => cells.findLastIndex((cell) => cell.trim() !== '') + 1;

/** What is known of a file besides its own first lines. */
export interface FormatHints {
  /** This file's layout, or that of the file that was rotated before it. */
  readonly layout: CsvLayout | undefined;
  /** It goes on where another file was cut, so its first row is no header. */
  readonly isContinuation: boolean;
  /** Rows of it have been published. */
  readonly hasPublished: boolean;
  /** Nothing will be added to it. */
  readonly isFinal: boolean;
}

interface FirstRows {
  readonly delimiter: string;
  readonly first: CsvRow;
  readonly rows: readonly (readonly string[])[];
}

/** The first rows, split by whichever delimiter gives the most columns. */
function firstRowsOf(bytes: Buffer, delimiters: readonly string[]): FirstRows | undefined {
  const samples = delimiters.flatMap((delimiter) => {
    const [first, ...rows] = split(bytes, delimiter, { rowsMax: 1 + SAMPLE_ROWS }).found;
    return first ? [{ delimiter, first, rows: rows.map(({ cells }) => cells) }] : [];
  });
  // A title line has no delimiter, so the rows below it break the tie.
  return samples.sort(
    (a, b) => widthOf(b.first.cells) - widthOf(a.first.cells) || widest(b.rows) - widest(a.rows),
  )[0];
}

const widest = (rows: FirstRows['rows']) => Math.max(0, ...rows.map(widthOf));
const namesIn = (cells: readonly string[]) =>
  cells.map((name, column) => name.trim() || `column${column + 1}`);

/** The columns' names, and whether the first row is a header. Undefined until a second row tells. */
function columnsOf(
  { delimiter, first, rows }: FirstRows,
  config: SourceConfig,
  { layout, isContinuation, hasPublished, isFinal }: FormatHints,
): { names: string[]; hasHeader: boolean } | undefined {
  const width = widthOf(first.cells);
  const cells = first.cells.slice(0, width).map((cell) => cell.trim());
  const isHeaderOf = (names: readonly string[]) => isDeepStrictEqual(namesIn(cells), names);
  const { columns, header, key } = config;
  const hasHeader = isContinuation ? undefined : header;
  if (columns) return { names: columns, hasHeader: hasHeader ?? isHeaderOf(columns) };
  if (header === false) return { names: namesIn(first.cells.map(() => '')), hasHeader: false };
  if (layout && (hasPublished || isHeaderOf(layout.names)))
    return { names: layout.names, hasHeader: isHeaderOf(layout.names) };

  const hasKey = !layout && key !== undefined && cells.includes(key);
  const guess: HeaderGuess = hasKey
    ? { is: 'header' }
    : guessHeader(cells, rows, layout?.names ?? []);
  if (isContinuation && guess.is !== 'header')
    throw new BadSetting('columns', 'the file was cut, and its header with it; name its columns');
  // A writer whose file was cut does not write its header again.
  if (guess.is !== 'header' && first.cells.length === layout?.names.length) {
    if (guess.is === 'data') return { names: layout.names, hasHeader: false };
    throw new BadSetting(
      'columns',
      `after a rotation, the first row may be a new header or data; name the columns, which were ${layout.names.join(', ')}, and leave config.header unset`,
    );
  }
  if (2 * rows.filter((row) => widthOf(row) > width).length > rows.length) {
    const cause = `the header has ${width} ${width === 1 ? 'column' : 'columns'} and the rows have ${widest(rows)}; is there a title above the header? If there is no header, set config.header to false`;
    throw new BadSetting(['skipLines', 'delimiter'], cause);
  }
  const isAlone = rows.length === 0 && !isFinal;
  if (header || guess.is === 'header' || (guess.is === 'unclear' && hasPublished))
    return isAlone && width === 1 ? undefined : { names: namesIn(cells), hasHeader: true };
  if (guess.is === 'unclear' && isAlone) return undefined;
  const cause =
    guess.is === 'data'
      ? `the file seems to have no header, since its first row has ${JSON.stringify(guess.cell.slice(0, QUOTED_LENGTH))}`
      : `its first row, ${JSON.stringify(cells.join(delimiter).slice(0, QUOTED_LENGTH))}, may be a header or data`;
  throw new BadSetting(
    'header',
    `${cause}; set header to true if that row names the columns, and otherwise to false, or name them in config.columns`,
  );
}

/** `head` is whole lines. Undefined while they are too few to tell. */
export function csvFormat(
  head: Buffer,
  from: number,
  config: SourceConfig,
  hints: FormatHints,
): FileFormat | undefined {
  const [separatorLine = '', declared] = SEPARATOR_LINE.exec(head.toString('latin1', from)) ?? [];
  const start = from + separatorLine.length;
  const chosen = config.delimiter?.replace(/^(?:\\t|tab)$/, '\t') ?? declared;
  const { layout, isContinuation } = hints;
  const delimiters = layout ? [layout.delimiter, ...DELIMITERS] : DELIMITERS;
  const sample = firstRowsOf(head.subarray(start), chosen ? [chosen] : delimiters);
  if (layout && isContinuation) {
    const isHeader = sample && isDeepStrictEqual(namesIn(sample.first.cells), layout.names);
    return formatOf(layout, isHeader ? start + sample.first.end : 0, config);
  }
  const columns = sample && columnsOf(sample, config, hints);
  if (!sample || !columns) return undefined;

  const { delimiter, first } = sample;
  const { names, hasHeader } = columns;
  const width = names.length;
  const unreadable = hasHeader && notText(head.subarray(start + first.start, start + first.end), 0);
  if (unreadable) throw new Error(`the header cannot be read: ${unreadable.fault ?? ''}`);
  // Typed by hand, with a space after each delimiter.
  const isSpaced = width > 1 && first.cells.slice(1, width).every((cell) => cell.startsWith(' '));
  return formatOf({ delimiter, isSpaced, names }, start + (hasHeader ? first.end : 0), config);
}

function formatOf(layout: CsvLayout, preambleBytes: number, config: SourceConfig): FileFormat {
  const { delimiter, isSpaced, names } = layout;
  const width = names.length;
  const columnOf = new Map(names.map((name, column) => [name, column]));
  const repeated = names.find((name, column) => columnOf.get(name) !== column);
  if (repeated !== undefined)
    throw new Error(`the header has two columns named ${JSON.stringify(repeated)}`);
  const keyColumn = config.key === undefined ? undefined : names.indexOf(config.key);
  if (keyColumn === -1) throw new BadSetting('key', `the columns are ${names.join(', ')}`);

  const members = names.map((name) => `${JSON.stringify(name)}:`);
  const rowOf = (bytes: Buffer, { cells, start }: CsvRow): FileRow => {
    if (cells.length < width || widthOf(cells) > width)
      return {
        start,
        data: bytes,
        fault: `it has ${cells.length} cells, and the file has ${width} columns`,
      };
    const data = new Json(
      `{${members.map((member, column) => member + JSON.stringify(cells[column])).join()}}`,
    );
    return { start, data, key: keyColumn === undefined ? undefined : cells[keyColumn] };
  };
  return {
    preambleBytes,
    layout,
    read(lines) {
      const { found, length } = split(lines, delimiter, { ltrim: isSpaced });
      const rows = found.map((each) => {
        const bytes = lines.subarray(each.start, each.end);
        return notText(bytes, each.start) ?? rowOf(bytes, each);
      });
      return { rows, length };
    },
    isWhole: () => false,
  };
}
