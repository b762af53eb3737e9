import { range } from '../../lib/collections.js';

export const EVENT_BYTES = 1024;
export const KEYS = 1000;

/** Ids and keys are padded, so that every event has the same size. */
const ID_DIGITS = 10;
const KEY_DIGITS = 5;

const lines = range(8).map((line) => ({
  sku: `SKU-${48_213 + line * 977}`,
  name: `Catalogue item number ${line}`,
  quantity: line + 1,
  priceCents: 1999 + line * 250,
}));

function build(serial: number, keys: number, note: string) {
  return {
    specversion: '1.0',
    id: String(serial).padStart(ID_DIGITS, '0'),
    source: '/bench/shop',
    type: 'com.example.order.placed',
    time: '2026-01-31T09:30:00.000Z',
    datacontenttype: 'application/json',
    partitionkey: `customer-${String(serial % keys).padStart(KEY_DIGITS, '0')}`,
    data: { currency: 'EUR', isGift: false, lines, note },
  };
}

export type BenchEvent = ReturnType<typeof build>;

const note = 'x'.repeat(EVENT_BYTES - JSON.stringify(build(0, KEYS, '')).length);

/** An order of `EVENT_BYTES` bytes as JSON, most of it structure rather than one long string. */
export const eventOf = (serial: number, keys = KEYS): BenchEvent => build(serial, keys, note);

export const serialOf = ({ id }: BenchEvent): number => Number(id);
