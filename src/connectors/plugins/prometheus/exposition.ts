// Prometheus's text format, version 0.0.4.

interface MetricSample {
  readonly name: string;
  /** The metric that it is part of: `latency` for a histogram's `latency_bucket`. */
  readonly family: string;
  readonly type: string;
  readonly labels: Readonly<Record<string, string>>;
  /** As JSON: a number with the digits that were written, or "NaN", "+Inf" or "-Inf". */
  readonly value: string;
  /** The exporter's own time for it, if it gave one. */
  readonly time: string | undefined;
}

export interface ExpositionLine {
  readonly number: number;
  readonly text: string;
  /** Undefined if the line cannot be read. */
  readonly sample: MetricSample | undefined;
}

type MetricFamily = Pick<MetricSample, 'family' | 'type'>;

const TYPE = /^#[ \t]*TYPE[ \t]+(\S+)[ \t]+(\S+)$/;
const NAME = /^[a-zA-Z_:][\w:]*(?=[ \t{])/;
const LABEL = /[ \t]*([a-zA-Z_]\w*)[ \t]*=[ \t]*"([^"\\]*(?:\\.[^"\\]*)*)"[ \t]*(?:,|(?=\}))/gsy;
const VALUE_AND_TIME = /^(\S+)(?:[ \t]+(-?\d+))?$/;
const DECIMAL = /^(?:\+|(-))?(?=\.?\d)(\d*)(?:\.(\d*))?(e[+-]?\d+)?$/i;
const SUFFIXES = new Map([
  ['histogram', ['_bucket', '_sum', '_count']],
  ['summary', ['_sum', '_count']],
]);
/** The last instant that RFC 3339 can spell. */
const TIME_MS_MAX = Date.UTC(10_000, 0) - 1;

/** Every line but blank ones and comments. */
export function* linesOf(page: string): Generator<ExpositionLine> {
  let declared: MetricFamily | undefined;
  let number = 0;
  for (const [line] of page.matchAll(/[^\n]*\n?/g)) {
    number++;
    const text = line.trim();
    const [, family, type] = TYPE.exec(text) ?? [];
    if (family && type) declared = { family, type };
    if (text !== '' && !text.startsWith('#'))
      yield { number, text, sample: sampleOf(text, declared) };
  }
}

function sampleOf(text: string, declared: MetricFamily | undefined): MetricSample | undefined {
  const name = NAME.exec(text)?.[0];
  if (name === undefined) return undefined;
  const { labels, rest = '' } = readLabels(text.slice(name.length).trimStart()) ?? {};
  const [, written = '', timeMs] = VALUE_AND_TIME.exec(rest) ?? [];
  const value = valueOf(written);
  if (!labels || value === undefined || Math.abs(Number(timeMs)) > TIME_MS_MAX) return undefined;
  const time = timeMs && new Date(Number(timeMs)).toISOString();
  return { name, ...familyOf(name, declared), labels, value, time };
}

function readLabels(text: string): { labels: MetricSample['labels']; rest: string } | undefined {
  if (!text.startsWith('{')) return { labels: {}, rest: text };
  const labels = new Map<string, string>();
  let end = 1;
  for (const [pair, name = '', value = ''] of text.slice(1).matchAll(LABEL)) {
    if (labels.has(name)) return undefined;
    labels.set(name, unescaped(value));
    end += pair.length;
  }
  const rest = text.slice(end).trimStart();
  if (!rest.startsWith('}')) return undefined;
  return { labels: Object.fromEntries(labels), rest: rest.slice(1).trimStart() };
}

const unescaped = (value: string) =>
  value.replace(/\\([\\"n])/g, (_, escaped: string) => (escaped === 'n' ? '\n' : escaped));

function valueOf(written: string): string | undefined {
  if (/^nan$/i.test(written)) return '"NaN"';
  if (/^[+-]?inf(?:inity)?$/i.test(written)) return written.startsWith('-') ? '"-Inf"' : '"+Inf"';
  const parts = DECIMAL.exec(written);
  if (!parts) return undefined;
  // JSON has no "+1", "01", ".5" or "1.".
  const [, sign = '', whole = '', fraction, exponent = ''] = parts;
  return `${sign}${whole.replace(/^0+/, '') || '0'}${fraction ? `.${fraction}` : ''}${exponent}`;
}

/** A family's lines come together, after its TYPE. */
function familyOf(name: string, declared: MetricFamily | undefined): MetricFamily {
  const suffixes = ['', ...(SUFFIXES.get(declared?.type ?? '') ?? [])];
  return declared && suffixes.some((suffix) => name === declared.family + suffix)
    ? declared
    : { family: name, type: 'untyped' };
}
