// Avro's logical types in their canonical form. Each gives undefined for a value that has none.

export interface LogicalAttributes {
  readonly logicalType?: unknown;
  readonly precision?: unknown;
  readonly scale?: unknown;
}

type RenderLogical<T> = (value: T) => string | undefined;

const DAY_SECONDS = 86_400;
/** 0001-01-01 and 10000-01-01. */
const FIRST_SECOND = -62_135_596_800;
const END_SECOND = 253_402_300_800;
/** PostgreSQL's. Each value is padded to its scale, so a schema must not be free to choose any. */
const SCALE_MAX = 16_383;
/** Writers overstep a precision, but printing a number of megabytes would take seconds. */
const SPARE_DECIMAL_BYTES = 1024;

function isoOf(seconds: number): string | undefined {
  return seconds >= FIRST_SECOND && seconds < END_SECOND
    ? new Date(seconds * 1000).toISOString()
    : undefined;
}

/** Whole seconds, rounded down, and the digits after them. */
function split(value: number | bigint, digits: number): [seconds: number, fraction: string] {
  const unit = 10 ** digits;
  const fraction =
    ((typeof value === 'number' ? value % unit : Number(value % BigInt(unit))) + unit) % unit;
  const seconds =
    typeof value === 'number'
      ? Math.round((value - fraction) / unit)
      : Number((value - BigInt(fraction)) / BigInt(unit));
  return [seconds, String(fraction).padStart(digits, '0')];
}

const date: RenderLogical<number | bigint> = (days) =>
  isoOf(Number(days) * DAY_SECONDS)?.slice(0, 10);

const time =
  (digits: number): RenderLogical<number | bigint> =>
  (value) => {
    const [seconds, fraction] = split(value, digits);
    return seconds >= 0 && seconds < DAY_SECONDS
      ? `${isoOf(seconds)?.slice(11, 20) ?? ''}${fraction}`
      : undefined;
  };

const timestamp =
  (digits: number, zone: string): RenderLogical<number | bigint> =>
  (value) => {
    const [seconds, fraction] = split(value, digits);
    const iso = isoOf(seconds);
    return iso && `${iso.slice(0, 20)}${fraction}${zone}`;
  };

const OF_INTEGERS = new Map([
  ['int date', date],
  ['int time-millis', time(3)],
  ['long time-micros', time(6)],
  ...Object.entries({ millis: 3, micros: 6, nanos: 9 }).flatMap(([unit, digits]) => [
    [`long timestamp-${unit}`, timestamp(digits, 'Z')] as const,
    [`long local-timestamp-${unit}`, timestamp(digits, '')] as const,
  ]),
]);

export function integerForm(
  type: string,
  { logicalType }: LogicalAttributes,
): RenderLogical<number | bigint> | undefined {
  return typeof logicalType === 'string' ? OF_INTEGERS.get(`${type} ${logicalType}`) : undefined;
}

/** `size` is that of a fixed. A decimal whose attributes are not valid is none, as Avro has it. */
export function decimalForm(
  { logicalType, precision, scale = 0 }: LogicalAttributes,
  size = Infinity,
) {
  if (logicalType !== 'decimal' || !isCount(precision) || !isCount(scale)) return undefined;
  const precisionMax = Math.floor((8 * size - 1) * Math.log10(2));
  if (precision < 1 || precision > precisionMax || scale > Math.min(precision, SCALE_MAX))
    return undefined;
  const bytesMax = size === Infinity ? precision + SPARE_DECIMAL_BYTES : size;
  return (bytes: Buffer): string | undefined => {
    if (bytes.length > bytesMax) return undefined;
    const unscaled = BigInt.asIntN(8 * bytes.length, BigInt(`0x0${bytes.toString('hex')}`));
    const digits = String(unscaled < 0n ? -unscaled : unscaled).padStart(scale + 1, '0');
    const point = digits.length - scale;
    return `${unscaled < 0n ? '-' : ''}${digits.slice(0, point)}${scale > 0 ? '.' : ''}${digits.slice(point)}`;
  };
}

function isCount(value: unknown): value is number {
  return Number.isInteger(value) && (value as number) >= 0;
}
