import type { StandardSchemaV1 } from '@standard-schema/spec';

/** The topic map of a client that was given none: any topic, with any data. */
export type AnyTopics = Record<string, unknown>;

export type TopicOf<Topics> = keyof Topics & string;

/** A topic of the map, or a pattern. */
export type Subscribable<Topics> = TopicOf<Topics> | `${string}+${string}`;

type Matching<Pattern> = Pattern extends `${infer Before}+${infer After}`
  ? `${Before}${string}${Matching<After>}`
  : Pattern & string;

/** The data of a topic, or of any topic of the map that a pattern matches. */
export type DataOf<Topics, Topic> = Topic extends keyof Topics
  ? Topics[Topic]
  : Topics[Extract<keyof Topics, Matching<Topic>>];

/** A validator for the `data` of each of these topics. */
export type Schemas<Topics = AnyTopics> = {
  readonly [Topic in keyof Topics]?: StandardSchemaV1<unknown, Topics[Topic]>;
};

export type InputsOf<Given extends Record<string, StandardSchemaV1>> = {
  [Topic in keyof Given]: StandardSchemaV1.InferInput<Given[Topic]>;
};

export type OutputsOf<Given extends Record<string, StandardSchemaV1>> = {
  [Topic in keyof Given]: StandardSchemaV1.InferOutput<Given[Topic]>;
};
