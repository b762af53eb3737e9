import protobuf, { type Root, type Type } from 'protobufjs';
import protojson from 'protobufjs/ext/protojson.js';
import { cleaned, FramingError, isStackOverflow } from '../errors.js';
import { badIndex } from '../indexes.js';
import { exceeded, type FramingLimits } from '../limits.js';
import { compiling, type JsonValue, type ReadPayload, type SchemaSource } from '../schema.js';
import { loadRoot } from './load.js';
import { type Declared, outlineOf, withSafeNames } from './outline.js';

export interface Message {
  /** With its package. */
  readonly name: string;
  readonly read: ReadPayload;
}

const everyOne = (declared: readonly Declared[]): Declared[] =>
  declared.flatMap((each) => [each, ...everyOne(each.nested)]);

/** One `.proto` file, and the three ways to pick one of its messages. */
export class ProtobufSchema {
  readonly #root: Root;
  readonly #outline: readonly Declared[];
  /** In the order of code units, as Java sorts. */
  readonly #sorted: readonly Declared[];
  readonly #messages = new Map<Declared, Message>();

  constructor(source: SchemaSource) {
    this.#root = compiling(() => loadRoot(source));
    this.#outline = compiling(() => outlineOf(source.text));
    this.#sorted = everyOne(this.#outline).sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  /** Confluent's way. */
  atPath(indexes: readonly number[], countsHidden: boolean): Message {
    let found: Declared | undefined;
    for (const index of indexes) {
      const scope = found?.nested ?? this.#outline;
      found = (countsHidden ? scope : scope.filter(({ isHidden }) => !isHidden))[index];
      if (!found) break;
    }
    if (!found) throw badIndex(`[${indexes.join()}] names no message of the schema`);
    return this.#messageOf(found);
  }

  atGlueIndex(index: number): Message {
    const found = this.#sorted[index];
    if (!found) throw badIndex(`${index} names no message of the schema`);
    return this.#messageOf(found);
  }

  /** By its full name, or by the end of that if only one has it. By default, the first. */
  named(name: string | undefined): Message {
    const wanted = name?.replace(/^\./, '') ?? this.#outline[0]?.name ?? '';
    const exact = this.#sorted.filter((each) => each.name === wanted);
    const [found, rival] =
      exact.length > 0 ? exact : this.#sorted.filter((each) => each.name.endsWith(`.${wanted}`));
    if (found && !rival) return this.#messageOf(found);
    throw new FramingError(
      'BAD_SCHEMA',
      `the schema has ${found ? 'more than one' : 'no'} message ${wanted}`,
    );
  }

  #messageOf(declared: Declared): Message {
    let message = this.#messages.get(declared);
    if (message) return message;
    const type = compiling(() => this.#typeOf(declared));
    message = { name: declared.name, read: (payload, limits) => read(type, payload, limits) };
    this.#messages.set(declared, message);
    return message;
  }

  /** protobufjs has no type for a map's entries, so one is made if a frame should ask for it. */
  #typeOf({ name, entry }: Declared): Type {
    if (!entry) return this.#root.lookupType(`.${withSafeNames(name)}`);
    const type = new protobuf.Type(name.slice(name.lastIndexOf('.') + 1))
      .add(new protobuf.Field('key', 1, entry.key))
      .add(new protobuf.Field('value', 2, withSafeNames(entry.value)));
    this.#root.lookupType(`.${withSafeNames(entry.holder)}`).add(type);
    this.#root.resolveAll();
    return type;
  }
}

/** The library's limits on depth are the whole process's, so they are changed only for this call. */
function read(type: Type, payload: Uint8Array, limits: FramingLimits): JsonValue {
  const { Reader, util } = protobuf;
  const [readerLimit, generalLimit] = [Reader.recursionLimit, util.recursionLimit];
  // It does not count the outermost message.
  Reader.recursionLimit = limits.maxDepth - 1;
  util.recursionLimit = Math.max(generalLimit, limits.maxDepth);
  try {
    return protojson.toJson(type, type.decode(payload)) as JsonValue;
  } catch (error) {
    const cause = cleaned(error);
    if (cause.message === 'max depth exceeded' || isStackOverflow(error))
      throw exceeded(limits, 'maxDepth');
    // A few of its messages end in a value, after a colon.
    cause.message = cause.message.split(':', 1)[0] ?? '';
    cause.stack = undefined;
    throw new FramingError('BAD_PAYLOAD', `the payload is not a ${type.name}: ${cause.message}`, {
      cause,
    });
  } finally {
    Reader.recursionLimit = readerLimit;
    util.recursionLimit = generalLimit;
  }
}
