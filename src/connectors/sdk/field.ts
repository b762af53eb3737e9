import { z } from 'zod';

// EventMesh's config is a map of strings, and so are variables. Each of these takes text too.

const fromText = <Schema extends z.ZodType>(read: (text: string) => unknown, schema: Schema) =>
  z.preprocess((value) => (typeof value === 'string' ? read(value) : value), schema);

const text = z.preprocess(
  (value) => (typeof value === 'number' || typeof value === 'boolean' ? String(value) : value),
  z.string().min(1),
);

const integer = (min: number, max = Number.MAX_SAFE_INTEGER) =>
  fromText((given) => (/^-?\d+$/.test(given) ? Number(given) : given), z.int().min(min).max(max));

const FLAGS = new Map([
  ['true', true],
  ['false', false],
]);

/** Schemas for a plugin's settings. */
export const field = {
  text,
  integer,
  port: integer(1, 65_535),
  flag: fromText((given) => FLAGS.get(given.toLowerCase()) ?? given, z.boolean()),
  /** A list, or text with commas. */
  list: fromText((given) => given.split(',').map((item) => item.trim()), z.array(text).min(1)),
  url: (...schemes: string[]) =>
    z.url({
      protocol: new RegExp(`^(?:${schemes.join('|').replaceAll('+', '\\+')})$`),
      error: `must be a URL that starts with ${schemes.map((each) => `${each}://`).join(' or ')}`,
    }),
};
