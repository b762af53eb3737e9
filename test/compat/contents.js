// What each kept data folder holds. Later releases may add to it, and change nothing.

export const EXACT_EVENT =
  '{"specversion":"1.0","id":"exact","source":"shop","type":"order.placed","partitionkey":"k",' +
  '"time":"2026-01-31T09:30:00.123456+05:30","data":{"big":9007199254740993,"price":19.90,"text":"日本語"}}';

export const ORDER_IDS = ['acked-1', 'dead', 'acked-2', 'leased', 'exact', 'bytes'];

/** Schema 1 in Confluent's frame, around the Avro int 21. */
export const FRAMED = Buffer.of(0, 0, 0, 0, 1, 42).toString('base64');

export const CONNECTOR = {
  id: 'in',
  className: 'file',
  topic: 'rows',
  config: { path: 'rows.csv' },
};
