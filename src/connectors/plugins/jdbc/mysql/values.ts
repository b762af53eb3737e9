import { LosslessNumber, parse } from 'lossless-json';

const FLOAT_DIGITS_MAX = 9;

/** `decimal` for `decimal(20,4) unsigned`. */
export const baseOf = (type: string) => /^\w*/.exec(type)?.[0] ?? '';

/** A value as mysql2 or zongji reads it under `mysqlOptions`, in the form that events have. */
export function fromMysql(type: string, value: unknown): unknown {
  const base = baseOf(type);
  if (Buffer.isBuffer(value))
    return base === 'bit' ? BigInt(`0x${value.toString('hex')}`) : value.toString('base64');
  if (typeof value === 'number') return base === 'float' ? shortestFloat(value) : value;
  if (typeof value !== 'string') return value;
  switch (base) {
    case 'bigint':
      return BigInt(value);
    case 'decimal':
      // ZEROFILL pads it, which JSON does not allow.
      return new LosslessNumber(value.replace(/^0+(?=\d)/, ''));
    case 'datetime':
      return isoOf(value);
    case 'timestamp':
      return `${isoOf(value)}Z`;
    case 'json':
      return parse(value);
    default:
      return value;
  }
}

const isoOf = (text: string) => text.replace(' ', 'T').replace(/\.0+$/, '');

/** 0.1 rather than 0.10000000149011612, which is the same 32-bit number. */
function shortestFloat(value: number): number {
  for (let digits = 1; digits <= FLOAT_DIGITS_MAX; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return short;
  }
  return value;
}
