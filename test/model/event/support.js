import fc from 'fast-check';
import { parseEvent } from '../../../dist/src/model/event/index.js';
import { DEFAULT_LIMITS } from '../../../dist/src/model/limits.js';

export const LIMITS = DEFAULT_LIMITS;
export const REQUIRED = { specversion: '1.0', id: 'e1', source: '/shop', type: 'order.created' };

export const textOf = (bytes) => Buffer.from(bytes).toString();

/** The JSON text of a valid event with these members added, replaced or, by undefined, left out. */
export const eventWith = (members) => JSON.stringify({ ...REQUIRED, ...members });

/** The same, for members that `JSON.stringify` cannot spell. */
export const eventWithRaw = (members) => `${eventWith({}).slice(0, -1)},${members}}`;

export const parse = (text, limits) => parseEvent(Buffer.from(text), { ...LIMITS, ...limits });

export const withoutData = (event) =>
  Object.fromEntries(Object.entries(event).filter(([name]) => !name.startsWith('data')));

export const nested = (depth) => '['.repeat(depth) + ']'.repeat(depth);

/** What `t.throws` matches a refused event against. */
export const invalid = (cause) => ({
  name: 'MeshError',
  code: 'INVALID_EVENT',
  message: new RegExp(`^invalid CloudEvent: .*${cause.replace(/[^\w\s]/g, '\\$&')}`),
});

export function holds(t, property, numRuns = 300) {
  t.doesNotThrow(() => fc.assert(property, { seed: 20240517, numRuns }));
  t.end();
}

const attributeText = fc.string({
  unit: fc.constantFrom(...'abz09 "\\/%=:,{}~éÿ€\u2028😀'),
  minLength: 1,
  size: 'medium',
});

export const attributeValues = fc.oneof(attributeText, fc.integer(), fc.boolean());
export const extensionNames = fc.stringMatching(/^x[a-z0-9]{0,3}$/);

export const jsonValues = fc
  .jsonValue({ maxDepth: 4, stringUnit: 'binary' })
  .map((value) => JSON.parse(JSON.stringify(value)));

/** Valid events as objects, with their members in any order. */
export const events = fc
  .tuple(
    fc.record({ id: attributeText, source: attributeText, type: attributeText }),
    fc.dictionary(extensionNames, fc.option(attributeValues), { maxKeys: 5 }),
    fc.oneof(
      fc.constant({}),
      fc.record({ data: jsonValues }),
      fc.record({ data_base64: fc.base64String() }),
    ),
  )
  .map((parts) => Object.entries(Object.assign({ specversion: '1.0' }, ...parts)))
  .chain((members) => fc.shuffledSubarray(members, { minLength: members.length }))
  .map((members) => Object.fromEntries(members));

/** A way to write JSON: a repeating list of choices of white space and of escapes. */
export const styles = fc.array(fc.nat(11), { minLength: 1, maxLength: 23 });

const SPACES = [' ', '\t', '\n', '\r\n  ', '\r'];

/** Writes a value in a style. With `escapes: false`, the style picks only the white space. */
export function spell(value, style, { escapes = true } = {}) {
  let turn = 0;
  const choose = () => style[turn++ % style.length];
  const pad = (text) => `${SPACES[choose()] ?? ''}${text}${SPACES[choose()] ?? ''}`;
  const escape = (character) =>
    character.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
  const writeCharacter = (character) =>
    escapes && choose() === 11 ? escape(character) : JSON.stringify(character).slice(1, -1);
  const write = (item) => {
    if (typeof item === 'string') return pad(`"${[...item].map(writeCharacter).join('')}"`);
    if (item === null || typeof item !== 'object') return pad(JSON.stringify(item));
    if (Array.isArray(item)) return pad(`[${pad(item.map(write).join())}]`);
    const members = Object.entries(item).map(([name, inner]) => `${write(name)}:${write(inner)}`);
    return pad(`{${pad(members.join())}}`);
  };
  return write(value);
}
