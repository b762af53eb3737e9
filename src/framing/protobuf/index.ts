import protobuf, { type MapField, type Root, type Type } from 'protobufjs';
import { FramingError } from '../errors.js';
import { badIndex } from '../indexes.js';
import { compiling, type ReadPayload, type SchemaSource } from '../schema.js';
import { loadSchema } from './load.js';
import { safeName } from './names.js';
import type { DeclaredMessage } from './outline.js';
import { payloadReader } from './payload.js';
import { messageRenderers, type Render } from './render.js';

interface MessageReader {
  /** With its package. */
  readonly name: string;
  readonly read: ReadPayload;
}

const flattened = (declared: readonly DeclaredMessage[]): DeclaredMessage[] =>
  declared.flatMap((each) => [each, ...flattened(each.nested)]);

/** One `.proto` file, as text or as a descriptor, and the three ways to pick one of its messages. */
export class ProtobufSchema {
  readonly #root: Root;
  readonly #rendererOf: (type: Type) => Render;
  readonly #outline: readonly DeclaredMessage[];
  /** In the order of code units, as Java sorts. */
  readonly #sorted: readonly DeclaredMessage[];
  readonly #readers = new Map<DeclaredMessage, MessageReader>();

  constructor(source: SchemaSource) {
    const { root, types, outline } = compiling(() => loadSchema(source));
    this.#root = root;
    this.#rendererOf = messageRenderers(types);
    this.#outline = outline;
    this.#sorted = flattened(this.#outline).sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  /** Confluent's way. */
  atPath(indexes: readonly number[], countsHidden: boolean): MessageReader {
    let found: DeclaredMessage | undefined;
    for (const index of indexes) {
      const scope = found?.nested ?? this.#outline;
      found = (countsHidden ? scope : scope.filter(({ isHidden }) => !isHidden))[index];
      if (!found) break;
    }
    if (!found) throw badIndex(`[${indexes.join()}] names no message of the schema`);
    return this.#readerOf(found);
  }

  atGlueIndex(index: number): MessageReader {
    const found = this.#sorted[index];
    if (!found) throw badIndex(`${index} names no message of the schema`);
    return this.#readerOf(found);
  }

  /** By its full name, or by the end of that if only one has it. By default, the first. */
  named(name: string | undefined): MessageReader {
    const wanted = name?.replace(/^\./, '') ?? this.#outline[0]?.name ?? '';
    const exact = this.#sorted.filter((each) => each.name === wanted);
    const [found, second] =
      exact.length > 0 ? exact : this.#sorted.filter((each) => each.name.endsWith(`.${wanted}`));
    if (found && !second) return this.#readerOf(found);
    throw new FramingError(
      'BAD_SCHEMA',
      `the schema has ${found ? 'more than one' : 'no'} message ${wanted}`,
    );
  }

  #readerOf(declared: DeclaredMessage): MessageReader {
    let reader = this.#readers.get(declared);
    if (reader) return reader;
    const type = compiling(() => this.#typeOf(declared));
    reader = { name: declared.name, read: payloadReader(type, this.#rendererOf(type)) };
    this.#readers.set(declared, reader);
    return reader;
  }

  /** A text declares no type for a map's entries, so one is made if a frame should ask for it. */
  #typeOf({ name, mapField }: DeclaredMessage): Type {
    if (mapField === undefined) return this.#root.lookupType(`.${safeName(name)}`);
    const dot = name.lastIndexOf('.');
    const holder = this.#root.lookupType(`.${safeName(name.slice(0, dot))}`);
    const map = holder.fields[safeName(mapField)] as unknown as MapField;
    const type = new protobuf.Type(name.slice(dot + 1))
      .add(new protobuf.Field('key', 1, map.keyType))
      .add(new protobuf.Field('value', 2, map.type));
    holder.add(type);
    this.#root.resolveAll();
    return type;
  }
}
