import protobuf, {
  type Enum,
  type Field,
  type NamespaceBase,
  type Root,
  type Type,
} from 'protobufjs';
import type {
  EnumDescriptor,
  Features,
  FieldDescriptor,
  FileDescriptor,
  MessageDescriptor,
  ScopeDescriptor,
} from './descriptor-format.js';
import { safeName } from './names.js';
import type { DeclaredMessage } from './outline.js';

const IDENTIFIER = /^[A-Za-z_]\w*$/;
const FIELD_NUMBER_MAX = 2 ** 29 - 1;
const EDITIONS = new Map([
  [1000, '2023'],
  [1001, '2024'],
]);

/** What a file hands to its outermost declarations. Those within inherit from them. */
interface Inherited {
  readonly edition?: string;
  readonly features?: Features;
}

/** Declares all that the file does, and returns its imports. */
export function addDescriptor(root: Root, file: FileDescriptor): readonly string[] {
  const scope = file.package ? root.define(pathOf(file.package)) : root;
  addDeclarations(scope, file, { edition: editionOf(file), features: file.options?.features });
  return file.imports;
}

/** A descriptor lists a map's entry type and a group where the text has their field. */
export function outlineOfDescriptor(file: FileDescriptor): DeclaredMessage[] {
  function outline(
    scope: ScopeDescriptor & Partial<MessageDescriptor>,
    prefix: string,
  ): DeclaredMessage[] {
    const groups = new Set(
      [...(scope.fields ?? []), ...scope.extensions]
        .filter(({ kind }) => kind === 'group')
        .map(({ typeName }) => typeName?.split('.').at(-1)),
    );
    return scope.messages.map((message) => {
      const name = prefix + (message.name ?? '');
      const isHidden = message.options?.isMapEntry === true || groups.has(message.name);
      return { name, isHidden, nested: outline(message, `${name}.`) };
    });
  }
  return outline(file, file.package ? `${file.package}.` : '');
}

function editionOf({ syntax = '', edition = 0 }: FileDescriptor): string {
  if (syntax === '' || syntax === 'proto2' || syntax === 'proto3') return syntax || 'proto2';
  const known = syntax === 'editions' && EDITIONS.get(edition);
  if (!known) throw new Error('the descriptor is of an unknown syntax or edition');
  return known;
}

/** protobufjs builds code from names, and only its parser checks them. */
function nameOf(name = ''): string {
  if (!IDENTIFIER.test(name)) throw new Error('a name in the descriptor is not an identifier');
  return safeName(name);
}

const pathOf = (path: string) => path.split('.').map(nameOf).join('.');

const referenceOf = (path = '') =>
  path.startsWith('.') ? `.${pathOf(path.slice(1))}` : pathOf(path);

function addDeclarations(scope: NamespaceBase, from: ScopeDescriptor, inherited: Inherited): void {
  for (const message of from.messages) scope.add(messageOf(message, inherited));
  for (const enumeration of from.enums) scope.add(enumOf(enumeration, inherited));
  for (const extension of from.extensions)
    scope.add(fieldOf(extension, inherited, referenceOf(extension.extendee)));
}

function messageOf(message: MessageDescriptor, { edition, features }: Inherited): Type {
  const options = {
    features: { ...features, ...message.options?.features },
    map_entry: message.options?.isMapEntry,
  };
  const type = protobuf.Type.fromJSON(nameOf(message.name), { fields: {}, edition, options });
  const oneofs = message.oneofs.map(({ name }) => new protobuf.OneOf(nameOf(name)));
  for (const described of message.fields) {
    const field = fieldOf(described, {});
    type.add(field);
    if (described.oneofIndex === undefined) continue;
    const oneof = oneofs[described.oneofIndex];
    if (!oneof || field.repeated) throw new Error(`${field.name} cannot be in its oneof`);
    oneof.add(field);
  }
  for (const oneof of oneofs) type.add(oneof);
  addDeclarations(type, message, {});
  return type;
}

function enumOf({ name, values, options }: EnumDescriptor, inherited: Inherited): Enum {
  const type = protobuf.Enum.fromJSON(nameOf(name), {
    values: {},
    edition: inherited.edition,
    options: { features: { ...inherited.features, ...options?.features }, allow_alias: true },
  });
  for (const value of values) type.add(nameOf(value.name), value.number ?? 0);
  return type;
}

/** A registry may give a type by a relative name, and without saying of which kind it is. */
function fieldOf(field: FieldDescriptor, inherited: Inherited, extend?: string): Field {
  const { number: id = 0, kind = 'message', label: rule } = field;
  const name = nameOf(field.name);
  if (id < 1 || id > FIELD_NUMBER_MAX) throw new Error(`${name} has the number ${id}`);
  const features = {
    ...inherited.features,
    ...field.options?.features,
    ...(kind === 'group' && { message_encoding: 'DELIMITED' }),
    ...(field.isProto3Optional && { field_presence: 'EXPLICIT' }),
  };
  const json = {
    id,
    type: Object.hasOwn(protobuf.types.basic, kind) ? kind : referenceOf(field.typeName),
    rule,
    extend,
    jsonName: field.jsonName,
    edition: inherited.edition,
    options: { features },
  };
  return protobuf.Field.fromJSON(name, json);
}
