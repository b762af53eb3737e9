/** One key of a Java properties file. */
export interface Property {
  readonly key: string;
  readonly value: string;
  /** The file and the line on which it begins. */
  readonly place: string;
}

const INDENT = /^[ \t\f]+/;
/** A backslash that is not itself escaped. */
const CONTINUES = /(?<!\\)(?:\\\\)*\\$/;
/** The key ends at the first `=`, `:` or white space that is not escaped. */
const PAIR = /^((?:\\.|[^\\=: \t\f])*)[ \t\f]*[=:]?[ \t\f]*(.*)$/s;
const ESCAPE = /\\(?:u([\da-fA-F]{4})|(.))/gs;
const CONTROLS: Readonly<Record<string, string>> = { t: '\t', n: '\n', f: '\f', r: '\r' };

/**
 * Reads the syntax of `java.util.Properties.load`. A key that is repeated is listed each time.
 * Not `properties-file`, whose error for a bad escape names no line and quotes part of the value.
 */
export function parseProperties(text: string, file: string): Property[] {
  return Array.from(logicalLines(text), ({ line, number }) => {
    const place = `${file}:${number}`;
    const [, key = '', value = ''] = PAIR.exec(line) ?? [];
    return { key: unescaped(key, place), value: unescaped(value, place), place };
  });
}

function* logicalLines(text: string): Generator<{ line: string; number: number }> {
  let line = '';
  let number = 0;
  for (const [index, natural] of text.split(/\r\n|\r|\n/).entries()) {
    const part = natural.replace(INDENT, '');
    if (line === '') {
      if (/^[#!]/.test(part)) continue;
      number = index + 1;
    }
    const continues = CONTINUES.test(part);
    line += continues ? part.slice(0, -1) : part;
    if (continues || line === '') continue;
    yield { line, number };
    line = '';
  }
  if (line !== '') yield { line, number };
}

function unescaped(text: string, place: string): string {
  return text.replace(ESCAPE, (_, digits: string | undefined, character: string) => {
    if (digits !== undefined) return String.fromCharCode(parseInt(digits, 16));
    if (character !== 'u') return CONTROLS[character] ?? character;
    throw new Error(`${place}: \\u needs four hexadecimal digits; write \\\\ for a backslash`);
  });
}
