const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 });

const TIME_UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
  ['s', 1000],
] as const;
const SIZE_UNITS = [
  ['GiB', 2 ** 30],
  ['MiB', 2 ** 20],
  ['KiB', 2 ** 10],
] as const;

export const count = (value: number | null): string => (value === null ? '–' : whole.format(value));
export const compact = (value: number): string => brief.format(value);

export function duration(ms: number): string {
  const [unit, size] = TIME_UNITS.find(([, own]) => ms >= own) ?? ['ms', 1];
  return `${count(Math.floor(ms / size))} ${unit}`;
}

export function bytes(value: number): string {
  const [unit, size] = SIZE_UNITS.find(([, own]) => value >= own) ?? ['B', 1];
  return `${compact(value / size)} ${unit}`;
}

export function dateTime(time: string | number): string {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, {
    dateStyle: isToday ? undefined : 'medium',
    timeStyle: 'medium',
  });
}
