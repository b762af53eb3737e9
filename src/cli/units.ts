/** Names and their worth in the smallest unit, largest first. */
type Units = readonly (readonly [name: string, worth: number])[];

const DAY = ['d', 86_400_000] as const;

export const DURATION_UNITS: Units = [DAY, ['h', 3_600_000], ['m', 60_000], ['s', 1000], ['ms', 1]];

export const SIZE_UNITS: Units = [
  ['TiB', 2 ** 40],
  ['GiB', 2 ** 30],
  ['MiB', 2 ** 20],
  ['KiB', 2 ** 10],
  ['B', 1],
];

/** The unit is required and its case counts: `7` and `1M` could each mean two things. */
export function parseQuantity(text: string, units: Units): number | undefined {
  const [, amount, unit] = /^(\d+(?:\.\d+)?) ?([a-z]+)$/i.exec(text) ?? [];
  const worth = units.find(([name]) => name === unit)?.[1];
  return worth === undefined ? undefined : Math.round(Number(amount) * worth);
}

/** In the largest unit that fits, to one decimal. Null is the absence of a limit. */
function formatQuantity(value: number | null, units: Units): string {
  if (value === null) return 'unlimited';
  const [name, worth] = units.find(([, own]) => own <= Math.max(value, 1)) ?? ['', 1];
  return `${Number((value / worth).toFixed(1))}${name}`;
}

export function formatDuration(ms: number | null): string {
  return formatQuantity(ms, DURATION_UNITS);
}

/** In the largest unit that divides it, so that nothing is rounded. */
export function formatExactDuration(ms: number): string {
  return formatQuantity(
    ms,
    DURATION_UNITS.filter(([, worth]) => ms % worth === 0),
  );
}

export function formatSize(bytes: number | null): string {
  return formatQuantity(bytes, SIZE_UNITS);
}

/** For the shortest of a second, a minute, an hour and a day that has at least one. */
export function formatRate(perSecond: number): string {
  const amountIn = (ms: number) => Number(((perSecond * ms) / 1000).toPrecision(7));
  const [name, ms] = DURATION_UNITS.findLast(([, own]) => own >= 1000 && amountIn(own) >= 1) ?? DAY;
  return `${amountIn(ms)}/${name}`;
}

/** Such as "1 event" and "2 events". */
export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

/** With commas, and about three digits that matter. */
export function formatNumber(value: number): string {
  const maximumFractionDigits = value >= 100 ? 0 : value >= 10 ? 1 : 2;
  return value.toLocaleString('en-US', { maximumFractionDigits });
}
