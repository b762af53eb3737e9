import { z } from 'zod';
import { connector } from './sections/connector.js';
import { section } from './sections/fields.js';
import { gate } from './sections/gate.js';
import { runtime } from './sections/runtime.js';
import { storage } from './sections/storage.js';

/** `npm run docs` makes the tables of docs/configuration.md from this. */
export const settingsSchema = z.strictObject({
  runtime: section(runtime),
  storage: section(storage),
  security: section(z.strictObject({ gate: section(gate) })),
  connector: section(connector),
});

export type Settings = z.output<typeof settingsSchema>;

type DeepPartial<T> = T extends readonly (infer Item)[]
  ? readonly DeepPartial<Item>[]
  : { [Key in keyof T]?: DeepPartial<T[Key]> };

/** The sections of the config file. */
export type Sections = DeepPartial<Settings>;
