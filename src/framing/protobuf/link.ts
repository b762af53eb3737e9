import protobuf, {
  type Enum,
  type FieldBase,
  type NamespaceBase,
  type ReflectionObject,
  type Root,
  type Type,
} from 'protobufjs';

/** By full name, with its leading dot. */
export type TypesByName = ReadonlyMap<string, Type | Enum>;

const everythingIn = (scope: NamespaceBase): ReflectionObject[] =>
  scope.nestedArray.flatMap((each) =>
    each instanceof protobuf.Namespace ? [each, ...everythingIn(each)] : [each],
  );

/** Gives each field its type, and corrects what protobufjs makes of groups and spelled-out maps. */
export function link(root: Root): TypesByName {
  const declared = everythingIn(root);
  const messages = declared.filter((each) => each instanceof protobuf.Type);
  const enums = declared.filter((each) => each instanceof protobuf.Enum);
  const types = new Map([...messages, ...enums].map((type) => [type.fullName, type]));
  const fields = [
    ...messages.flatMap((message) => message.fieldsArray),
    ...declared.filter((each) => each instanceof protobuf.Field),
  ];

  for (const field of fields) {
    if (Object.hasOwn(protobuf.types.basic, field.type)) continue;
    const type = typeOf(field, types);
    field.type = type.fullName;
    // A group's field is named in lower case throughout, and not just in its first letter.
    if ('group' in type && type.group === true && field.name === lowerFirst(type.name))
      Object.assign(field, { protoName: field.name.toLowerCase() });
  }
  for (const field of fields) restoreMap(field, types.get(field.type));
  root.resolveAll();
  return types;
}

const lowerFirst = (name: string) => name.charAt(0).toLowerCase() + name.slice(1);

/** From the innermost scope outwards. protobufjs also looks into neighbours, and prefers them. */
function typeOf(field: FieldBase, types: TypesByName): Type | Enum {
  const name = field.type;
  let found = types.get(name);
  let scope = name.startsWith('.') ? null : (field.declaringField ?? field).parent;
  for (; scope && !found; scope = scope.parent) found = types.get(`${scope.fullName}.${name}`);
  if (!found) throw new Error(`${field.fullName} is of the unknown type ${name}`);
  return found;
}

/** A descriptor, and some registries' text, has a map as a list of its entry type. */
function restoreMap(field: FieldBase, entry: Type | Enum | undefined): void {
  const { parent } = field;
  if (!field.repeated || field.extend !== undefined || field.declaringField || !parent) return;
  if (!(entry instanceof protobuf.Type) || entry.getOption('map_entry') !== true) return;
  const { 1: key, 2: value } = entry.fieldsById;
  if (!key || !value) return;
  const map = new protobuf.MapField(field.name, field.id, key.type, value.type, field.options);
  map.jsonName = field.jsonName;
  parent.remove(field).add(map);
}
