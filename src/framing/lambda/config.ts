import type { CatalogEntry } from '../catalog.js';
import type { FrameMode, FrameOptions } from '../frames/index.js';
import type { FramingLimits } from '../limits.js';
import type { Resolver } from '../schema.js';

/** The part of the Standard Schema interface that is used. Zod, Valibot and ArkType have it. */
export interface ParserSchema<Output = unknown> {
  readonly '~standard': {
    readonly validate: (value: unknown) => ParserResult<Output> | Promise<ParserResult<Output>>;
  };
}

type ParserResult<Output> =
  { readonly value: Output; readonly issues?: undefined } | { readonly issues: readonly unknown[] };

type FramedField = Pick<
  FrameOptions,
  'format' | 'registry' | 'prefixFallback' | 'countMapEntries'
> & {
  readonly type: FrameMode;
  /** Give one of these two. */
  readonly resolver?: Resolver;
  readonly schemas?: readonly CatalogEntry[];
};

/** How the keys, or the values, of a Lambda event are read. docs/framing-library.md has the table. */
export type FieldConfig<Output = unknown> = {
  readonly limits?: Partial<FramingLimits>;
  readonly parserSchema?: ParserSchema<Output>;
} & (
  | { readonly type?: 'text' | 'json' }
  | { readonly type: 'avro'; readonly schema?: string | object }
  | { readonly type: 'protobuf'; readonly schema?: string; readonly messageType?: string }
  | FramedField
);

export interface EventConfig<Key = unknown, Value = unknown> {
  readonly key?: FieldConfig<Key>;
  readonly value?: FieldConfig<Value>;
}
