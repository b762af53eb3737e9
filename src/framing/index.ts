// The core. It imports no package, and loads the frames and each format only when they are used.
export { catalog, type CatalogEntry } from './catalog.js';
export { FramingError, type FramingErrorCode } from './errors.js';
export type { EventConfig, FieldConfig, ParserSchema } from './lambda/config.js';
export {
  kafkaConsumer,
  type KafkaEvent,
  kafkaEventReader,
  type KafkaRecord,
} from './lambda/event.js';
export type { FramingLimits } from './limits.js';
export type {
  Format,
  FrameIdentity,
  JsonValue,
  Resolver,
  Schema,
  SchemaRef,
  SchemaReference,
} from './schema.js';
