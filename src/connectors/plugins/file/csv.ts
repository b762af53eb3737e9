import { CsvError, parse } from 'csv-parse/sync';
import { BadSetting, Json } from '../../index.js';
import { type Format, notText, type Row } from './format.js';
import type { SourceConfig } from './settings.js';

const DELIMITERS = [',', ';', '\t', '|'];
/** The header is checked against so many. */
const SAMPLE_ROWS = 20;
/** Excel's own way to name the delimiter. */
const SEPARATOR_LINE = /^"?sep=([^"\r\n])"?(?:\r\n?|\n)/i;
/** Stops the parser, whose own `to` would count empty rows too. */
const ENOUGH = new Error('enough rows');

interface Cells {
  readonly cells: readonly string[];
  readonly start: number;
  readonly end: number;
}

/** The rows that have something in them, up to the first quote that is not closed yet. */
function split(
  bytes: Buffer,
  delimiter: string,
  { ltrim = false, rowsMax = Infinity },
): { found: Cells[]; length: number } {
  const found: Cells[] = [];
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

/** `head` is whole lines. Undefined while they hold no header and no row to check it against. */
export function csvFormat(head: Buffer, from: number, config: SourceConfig): Format | undefined {
  const [separatorLine = '', declared] = SEPARATOR_LINE.exec(head.toString('latin1', from)) ?? [];
  const start = from + separatorLine.length;
  const chosen = config.delimiter?.replace(/^(?:\\t|tab)$/, '\t') ?? declared;
  const [best] = (chosen ? [chosen] : DELIMITERS)
    .map((delimiter) => {
      const [header, ...rows] = split(head.subarray(start), delimiter, {
        rowsMax: 1 + SAMPLE_ROWS,
      }).found;
      const widths = rows.map(({ cells }) => widthOf(cells));
      return { delimiter, header, widths, width: widthOf(header?.cells ?? []) };
    })
    // A title has no delimiter, so the rows below it decide, and then show it up.
    .sort((a, b) => b.width - a.width || Math.max(0, ...b.widths) - Math.max(0, ...a.widths));
  if (!best?.header || best.widths.length === 0) return undefined;

  const { delimiter, header, widths, width } = best;
  const unreadable = notText(head.subarray(start + header.start, start + header.end), 0);
  if (unreadable) throw new Error(`the header cannot be read: ${unreadable.fault ?? ''}`);
  if (2 * widths.filter((own) => own > width).length > widths.length) {
    const cause = `the header has ${width} ${width === 1 ? 'column' : 'columns'} and the rows have ${Math.max(...widths)}; is there a title above the header?`;
    throw new BadSetting(['skipLines', 'delimiter'], cause);
  }
  // Typed by hand, with a space after each delimiter.
  const isSpaced = width > 1 && header.cells.slice(1, width).every((name) => name.startsWith(' '));
  const names = header.cells
    .slice(0, width)
    .map((name, column) => name.trim() || `column${column + 1}`);
  const columnOf = new Map(names.map((name, column) => [name, column]));
  const repeated = names.find((name, column) => columnOf.get(name) !== column);
  if (repeated !== undefined)
    throw new Error(`the header has two columns named ${JSON.stringify(repeated)}`);
  const keyColumn = config.key === undefined ? undefined : names.indexOf(config.key);
  if (keyColumn === -1) throw new BadSetting('key', `the columns are ${names.join(', ')}`);

  const members = names.map((name) => `${JSON.stringify(name)}:`);
  const rowOf = (bytes: Buffer, { cells, start }: Cells): Row => {
    if (cells.length < width || widthOf(cells) > width)
      return {
        start,
        data: bytes,
        fault: `it has ${cells.length} cells, and the header has ${width}`,
      };
    const data = new Json(
      `{${members.map((member, column) => member + JSON.stringify(cells[column])).join()}}`,
    );
    return { start, data, key: keyColumn === undefined ? undefined : cells[keyColumn] };
  };
  return {
    preambleBytes: start + header.end,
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
