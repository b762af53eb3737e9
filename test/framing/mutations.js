import fc from 'fast-check';

/** Counts and lengths at their extremes, as varints. */
const HUGE = ['feffffff0f', 'ffffffff0f', 'feffffffffffffffff01', 'ffffffffffffffffff01', '80897a'];
const insertion = fc.oneof(
  fc.uint8Array({ maxLength: 3 }),
  fc.constantFrom(...HUGE.map((hex) => Buffer.from(hex, 'hex'))),
);
const place = fc.noBias(fc.nat());
const edit = fc.record({ at: place, cut: fc.constantFrom(0, 1, 1, 2, 1000), insertion });

export const byteEdits = fc.array(edit, { minLength: 1, maxLength: 3 });

export const withByteEdits = (bytes, edits) =>
  edits.reduce((before, { at, cut, insertion }) => {
    const start = at % (before.length + 1);
    return Buffer.concat([before.subarray(0, start), insertion, before.subarray(start + cut)]);
  }, bytes);

const isContainer = (value) => typeof value === 'object' && value !== null;

/** Every `[holder, name]` in a tree. Of a header's bytes one is enough, or they would be most. */
const slotsIn = (holder) =>
  Object.keys(holder)
    .slice(0, typeof holder[0] === 'number' ? 1 : undefined)
    .flatMap((name) => [
      [holder, name],
      ...(isContainer(holder[name]) ? slotsIn(holder[name]) : []),
    ]);

/** Functions, so that no two events share a value. */
const ODD_VALUES = [
  ...[null, '', '=', 'AA', 'AA==', '-_-_', 0, -129, 256, 1.5, true, 'x'.repeat(11)].map(
    (value) => () => value,
  ),
  () => [],
  () => ({}),
  () => [null],
  () => [[]],
  () => ({ toString: null, length: 2 ** 32 }),
  () => Array.from({ length: 1001 }, () => ({ name: [] })),
];
const ODD_NAMES = ['__proto__', 'constructor', 'then', 'key', 'value', 'headers', 'records', '0'];
const TOO_DEEP = `${'['.repeat(20_000)}${']'.repeat(20_000)}`;

const put = (holder, name, value) =>
  Object.defineProperty(holder, name, {
    value,
    enumerable: true,
    writable: true,
    configurable: true,
  });

const isField = (holder, name) => /^(?:key|value)$/.test(name) && typeof holder[name] === 'string';
const isHeader = (holder, name) =>
  Array.isArray(holder[name]) && holder[name].length > 0 && holder[name].every(Number.isInteger);
const isAny = () => true;

/** Each says which slots it suits, and what it does to one. */
const change = fc.oneof(
  {
    weight: 5,
    arbitrary: byteEdits.map((edits) => [
      isField,
      (holder, name) => {
        holder[name] = withByteEdits(Buffer.from(holder[name], 'base64'), edits).toString('base64');
      },
    ]),
  },
  byteEdits.map((edits) => [
    isField,
    (holder, name) => (holder[name] = String(withByteEdits(Buffer.from(holder[name]), edits))),
  ]),
  byteEdits.map((edits) => [
    isHeader,
    (holder, name) =>
      put(holder, name, [...new Int8Array(withByteEdits(Buffer.from(holder[name]), edits))]),
  ]),
  {
    weight: 4,
    arbitrary: fc
      .oneof(
        fc.constantFrom(...ODD_VALUES),
        fc.json({ maxDepth: 2 }).map((text) => () => JSON.parse(text)),
      )
      .map((make) => [isAny, (holder, name) => put(holder, name, make())]),
  },
  fc.constant([isAny, (holder, name) => delete holder[name]]),
  fc
    .constantFrom(...ODD_NAMES)
    .map((other) => [isAny, (holder, name) => put(holder, other, structuredClone(holder[name]))]),
);

export const eventEdits = fc.record({
  changes: fc.array(fc.tuple(place, change), { minLength: 1, maxLength: 3 }),
  deepAt: fc.oneof({ weight: 100, arbitrary: fc.constant(undefined) }, place),
});

/** A changed copy, as `JSON.parse` could give it. */
export function withEventEdits(event, { changes, deepAt }) {
  const top = { event: structuredClone(event) };
  const apply = (at, [suits, act]) => {
    const slots = slotsIn(top).filter((slot) => suits(...slot));
    if (slots.length > 0) act(...slots[at % slots.length]);
  };
  for (const [at, each] of changes) apply(at, each);
  top.event = JSON.parse(JSON.stringify(top.event ?? null));
  // Last, since nothing here could walk it.
  if (deepAt !== undefined)
    apply(deepAt, [isAny, (holder, name) => put(holder, name, JSON.parse(TOO_DEEP))]);
  return top.event;
}
