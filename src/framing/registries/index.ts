export { type ConfluentOptions, confluentResolver } from './confluent.js';
export { type GlueClient, glueResolver } from './glue.js';
export type { RegistryOptions } from './cache.js';
