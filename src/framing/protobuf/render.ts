import protobuf, { type FieldBase, type Type } from 'protobufjs';
import protojson from 'protobufjs/ext/protojson.js';
import type { JsonValue } from '../schema.js';
import type { TypesByName } from './link.js';
import { originalName, safeName } from './names.js';
import { enumForm, keyForm, scalarForm } from './scalars.js';
import { decodeFields, type MessageFields } from './wire.js';

// protojson.toJson works out every name and kind anew for each value. It also drops -0, and in an
// `Any` it takes a type of a similar name and starts counting the depth again.

/** `levels` is how many messages may still be entered. */
export type Render = (value: unknown, levels: number) => JsonValue;

type RenderMessage = (message: MessageFields, levels: number) => JsonValue;
type JsonObject = Record<string, JsonValue>;

interface FieldRenderer {
  readonly name: string;
  readonly key: string;
  readonly isEmpty: ((value: unknown) => boolean) | undefined;
  readonly render: Render;
}

/** As protobufjs says it. */
export const TOO_DEEP = 'max depth exceeded';

/** The well-known types that have a form of their own. */
const AS_TEXT = /^\.google\.protobuf\.(?:Timestamp|Duration|FieldMask)$/;
const AS_ONLY_FIELD =
  /^\.google\.protobuf\.(?:Struct|(?:List|Double|Float|U?Int(?:32|64)|Bool|String|Bytes)Value)$/;
const VALUE = '.google.protobuf.Value';
const ANY = '.google.protobuf.Any';

const hasOwnForm = (name: string) =>
  AS_TEXT.test(name) || AS_ONLY_FIELD.test(name) || name === VALUE || name === ANY;

/** Turns the decoded messages of one schema into ProtoJSON. */
export function messageRenderers(types: TypesByName): (type: Type) => Render {
  const prepared = new Map<Type, Render>();
  return rendererOf;

  /** A type is prepared by its first message, since its fields may lead back to it. */
  function rendererOf(type: Type): Render {
    let render = prepared.get(type);
    if (render) return render;
    let renderMessage: RenderMessage | undefined;
    render = (message, levels) => {
      if (levels < 1) throw new Error(TOO_DEEP);
      return (renderMessage ??= prepare(type))(message as MessageFields, levels - 1);
    };
    prepared.set(type, render);
    return render;
  }

  function prepare(type: Type): RenderMessage {
    const { fullName } = type;
    if (AS_TEXT.test(fullName)) return (message) => protojson.toJson(type, message) as string;
    if (fullName === ANY) return (message, levels) => renderAny(message, levels);
    const fields = type.fieldsArray.map((field) => fieldRendererOf(field));
    if (fullName === VALUE) return dynamicValue(fields);
    const [only] = fields;
    if (!only || !AS_ONLY_FIELD.test(fullName)) return object(fields);
    return (message, levels) => only.render(message[only.name], levels);
  }

  function fieldRendererOf(field: FieldBase): FieldRenderer {
    const { name, resolvedType } = field;
    const key = keyOf(field);
    let render: Render;
    if (resolvedType instanceof protobuf.Type) render = rendererOf(resolvedType);
    else render = resolvedType ? enumForm(resolvedType) : scalarForm(field.type);

    if (field instanceof protobuf.MapField)
      return { name, key, isEmpty: hasNoKeys, render: map(keyForm(field.keyType), render) };
    if (field.repeated) return { name, key, isEmpty: hasNoItems, render: list(render) };
    return { name, key, isEmpty: undefined, render };
  }

  function renderAny(message: MessageFields, levels: number): JsonValue {
    const { type_url: url, value } = message as { type_url: string; value: ArrayLike<number> };
    if (!url) return {};
    const name = `.${safeName(url.slice(url.lastIndexOf('/') + 1))}`;
    const type = types.get(name);
    if (!(type instanceof protobuf.Type)) throw new Error('an Any holds a type that is not known');
    const bytes = value instanceof Uint8Array ? value : new Uint8Array();
    const body = rendererOf(type)(decodeFields(type, bytes), levels);
    if (hasOwnForm(name)) return { '@type': url, value: body };
    return { '@type': url, ...(body as JsonObject) };
  }
}

function keyOf({ declaringField: extension, jsonName, name }: FieldBase): string {
  if (!extension) return jsonName ?? name;
  const path = `${extension.parent?.fullName ?? ''}.${extension.protoName}`;
  return `[${originalName(path.slice(1))}]`;
}

const hasNoItems = (items: unknown) => (items as unknown[]).length === 0;
const hasNoKeys = (entries: unknown) => Object.keys(entries as MessageFields).length === 0;

function put(target: JsonObject, key: string, value: JsonValue): void {
  if (key !== '__proto__') target[key] = value;
  else
    Object.defineProperty(target, key, {
      value,
      enumerable: true,
      writable: true,
      configurable: true,
    });
}

/** Decoding has already left out each default of a field without presence. */
function object(fields: readonly FieldRenderer[]): RenderMessage {
  return (message, levels) => {
    const json: JsonObject = {};
    for (const { name, key, isEmpty, render } of fields) {
      if (!Object.hasOwn(message, name)) continue;
      const value = message[name];
      if (!isEmpty?.(value)) put(json, key, render(value, levels));
    }
    return json;
  };
}

function list(render: Render): Render {
  return (items, levels) => (items as unknown[]).map((item) => render(item, levels));
}

function map(renderKey: (key: string) => string, render: Render): Render {
  return (entries, levels) => {
    const json: JsonObject = {};
    for (const key of Object.keys(entries as MessageFields))
      put(json, renderKey(key), render((entries as MessageFields)[key], levels));
    return json;
  };
}

/** Its number cannot become a string, which would be another of its kinds. */
function dynamicValue(kinds: readonly FieldRenderer[]): RenderMessage {
  return (message, levels) => {
    const kind = kinds.find(({ name }) => Object.hasOwn(message, name));
    if (!kind) return null;
    const value = message[kind.name];
    const json = kind.render(value, levels);
    if (typeof value !== 'number' || json === null) return json;
    if (!Number.isFinite(value)) throw new Error('a Value holds a number that is not finite');
    return value;
  };
}
