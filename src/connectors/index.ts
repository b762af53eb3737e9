// actormesh/connectors: all that the author of a plugin needs.
export { z } from 'zod';
export type { SinkEntry } from './sdk/entry.js';
export { BadSetting, Busy, Refused } from './sdk/errors.js';
export { field } from './sdk/field.js';
export { definePlugin } from './sdk/plugin.js';
export type * from './sdk/plugin.js';
export { contentOf, Json, type SourceRecord } from './sdk/record.js';
