// The database gives the rising column's values as text. To find gaps, they are compared as integers.

/** A `local` time has no zone. */
export type RisingType = 'integer' | 'decimal' | 'instant' | 'local';

/** The values strictly between two. */
export type ValueRange = readonly [low: bigint, high: bigint];

export const SECOND = 1_000_000n;
/** Above the value of any time whose year has four digits. */
const END_OF_TIME = 10n ** 18n;
const TIME = /^(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d)(?:\.(\d{1,6}))?(?:\+00)?$/;

export const isIn = ([low, high]: ValueRange, value: bigint) => low < value && value < high;

export const isTime = (type: RisingType | undefined) => type === 'instant' || type === 'local';

/** No gap reaches below it. MySQL's TIMESTAMP begins a day earlier. */
export const floorOf = (type: RisingType) => (isTime(type) ? 86_400n * SECOND : -1n);

/** An integer as itself, and a time in microseconds since 1970. Sessions are in UTC. */
export function valueOf(type: RisingType, text: string): bigint {
  if (!isTime(type)) return BigInt(text);
  const [, day, time, fraction = ''] = TIME.exec(text) ?? [];
  const ms = Date.parse(`${day ?? ''}T${time ?? ''}Z`);
  if (!Number.isNaN(ms)) return BigInt(ms) * 1000n + BigInt(fraction.padEnd(6, '0'));
  return /^(?:infinity|\d{5})/.test(text) ? END_OF_TIME : 0n;
}

export function textOf(type: RisingType, value: bigint): string {
  if (!isTime(type)) return String(value);
  const whole = new Date(Number(value / SECOND) * 1000).toISOString().slice(0, 19);
  return `${whole.replace('T', ' ')}.${String(value % SECOND).padStart(6, '0')}`;
}

/** SQL that groups rows by range. Its literals are made from numbers, so they need no escaping. */
export function groupedByRange(column: string, isOfTimes: boolean, ranges: readonly ValueRange[]) {
  const literal = (value: bigint) => (isOfTimes ? `'${textOf('instant', value)}'` : value);
  const tests = ranges.map(
    ([low, high]) => `${column} > ${literal(low)} AND ${column} < ${literal(high)}`,
  );
  const cases = tests.map((test, index) => `WHEN ${test} THEN ${index}`);
  return `WHERE ${tests.join(' OR ')} GROUP BY CASE ${cases.join(' ')} END`;
}
