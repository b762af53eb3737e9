/** How a rising column counts. A `local` time has no zone. */
export type Scale = 'integer' | 'decimal' | 'instant' | 'local';

/** Two values of a column, as amounts, and what lies strictly between them. */
export type Range = readonly [low: bigint, high: bigint];

export const SECOND = 1_000_000n;
/** Above the amount of any time that has four digits to its year. */
const END_OF_TIME = 10n ** 18n;
const TIME = /^(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d)(?:\.(\d{1,6}))?(?:\+00)?$/;

export const isIn = ([low, high]: Range, amount: bigint) => low < amount && amount < high;

export const isTime = (scale: Scale | undefined) => scale === 'instant' || scale === 'local';

/** No gap reaches below it. MySQL's TIMESTAMP begins a day earlier. */
export const floorOf = (scale: Scale) => (isTime(scale) ? 86_400n * SECOND : -1n);

/** An integer's mark as itself, and a time's in microseconds since 1970. Sessions are in UTC. */
export function amountOf(scale: Scale, mark: string): bigint {
  if (!isTime(scale)) return BigInt(mark);
  const [, day, time, fraction = ''] = TIME.exec(mark) ?? [];
  const ms = Date.parse(`${day ?? ''}T${time ?? ''}Z`);
  if (!Number.isNaN(ms)) return BigInt(ms) * 1000n + BigInt(fraction.padEnd(6, '0'));
  return /^(?:infinity|\d{5})/.test(mark) ? END_OF_TIME : 0n;
}

export function markOfAmount(scale: Scale, amount: bigint): string {
  if (!isTime(scale)) return String(amount);
  const whole = new Date(Number(amount / SECOND) * 1000).toISOString().slice(0, 19);
  return `${whole.replace('T', ' ')}.${String(amount % SECOND).padStart(6, '0')}`;
}

/** The end of a query that makes a group of each range's rows. The values are made from numbers. */
export function groupedByRange(column: string, scale: Scale, ranges: readonly Range[]): string {
  const literal = (amount: bigint) => (isTime(scale) ? `'${markOfAmount(scale, amount)}'` : amount);
  const tests = ranges.map(
    ([low, high]) => `${column} > ${literal(low)} AND ${column} < ${literal(high)}`,
  );
  const cases = tests.map((test, place) => `WHEN ${test} THEN ${place}`);
  return `WHERE ${tests.join(' OR ')} GROUP BY CASE ${cases.join(' ')} END`;
}
