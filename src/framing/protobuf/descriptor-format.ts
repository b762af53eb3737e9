import protobuf, { type Type } from 'protobufjs';
import { decodeFields } from './wire.js';

// The part of `FileDescriptorProto` that bears on decoding. The library's `ext/descriptor` would
// add methods to the classes of every other user of protobufjs in the process.

const FORMAT = `syntax = "proto2";
  message File {
    optional string name = 1; optional string package = 2; repeated string imports = 3;
    repeated Message messages = 4; repeated Enum enums = 5; repeated Field extensions = 7;
    optional Options options = 8; optional string syntax = 12; optional int32 edition = 14;
    message Options { optional Features features = 50; }
  }
  message Message {
    optional string name = 1; repeated Field fields = 2; repeated Message messages = 3;
    repeated Enum enums = 4; repeated Field extensions = 6; optional Options options = 7;
    repeated Oneof oneofs = 8;
    message Oneof { optional string name = 1; }
    message Options { optional bool isMapEntry = 7; optional Features features = 12; }
  }
  message Field {
    optional string name = 1; optional string extendee = 2; optional int32 number = 3;
    optional Label label = 4; optional Kind kind = 5; optional string typeName = 6;
    optional Options options = 8; optional int32 oneofIndex = 9; optional string jsonName = 10;
    optional bool isProto3Optional = 17;
    message Options { optional Features features = 21; }
  }
  message Enum {
    optional string name = 1; repeated Value values = 2; optional Options options = 3;
    message Value { optional string name = 1; optional int32 number = 2; }
    message Options { optional Features features = 7; }
  }
  message Features {
    optional Presence field_presence = 1; optional Openness enum_type = 2;
    optional Encoding message_encoding = 5;
  }
  enum Presence { EXPLICIT = 1; IMPLICIT = 2; LEGACY_REQUIRED = 3; }
  enum Openness { OPEN = 1; CLOSED = 2; }
  enum Encoding { LENGTH_PREFIXED = 1; DELIMITED = 2; }
  enum Label { optional = 1; required = 2; repeated = 3; }
  enum Kind {
    double = 1; float = 2; int64 = 3; uint64 = 4; int32 = 5; fixed64 = 6; fixed32 = 7; bool = 8;
    string = 9; group = 10; message = 11; bytes = 12; uint32 = 13; enum = 14; sfixed32 = 15;
    sfixed64 = 16; sint32 = 17; sint64 = 18;
  }`;

/** Named as protobufjs names them. */
export type Features = Readonly<Record<string, string>>;

interface Named {
  readonly name?: string;
  readonly options?: { readonly features?: Features; readonly isMapEntry?: boolean };
}

export interface FieldDescriptor extends Named {
  readonly number?: number;
  readonly label?: string;
  readonly kind?: string;
  readonly typeName?: string;
  readonly extendee?: string;
  readonly oneofIndex?: number;
  readonly jsonName?: string;
  readonly isProto3Optional?: boolean;
}

export interface EnumDescriptor extends Named {
  readonly values: readonly { readonly name?: string; readonly number?: number }[];
}

export interface ScopeDescriptor extends Named {
  readonly messages: readonly MessageDescriptor[];
  readonly enums: readonly EnumDescriptor[];
  readonly extensions: readonly FieldDescriptor[];
}

export interface MessageDescriptor extends ScopeDescriptor {
  readonly fields: readonly FieldDescriptor[];
  readonly oneofs: readonly Named[];
}

export interface FileDescriptor extends ScopeDescriptor {
  readonly package?: string;
  readonly imports: readonly string[];
  readonly syntax?: string;
  readonly edition?: number;
}

/** A text that declares anything has a brace or a semicolon, and a comment starts with a slash. */
const BASE64 = /^[A-Za-z0-9+][A-Za-z0-9+/\r\n]*={0,2}$/;

let fileType: Type | undefined;

/** Undefined for `.proto` text. */
export function descriptorIn(schema: string): FileDescriptor | undefined {
  if (!BASE64.test(schema.trim())) return undefined;
  fileType ??= protobuf.parse(FORMAT, { keepCase: true }).root.resolveAll().lookupType('.File');
  const bytes = Buffer.from(schema, 'base64');
  if (isSet(bytes))
    throw new Error('it is a FileDescriptorSet, and not the descriptor of one file');
  const fields = decodeFields(fileType, bytes) as unknown as protobuf.Message;
  return fileType.toObject(fields, { arrays: true, enums: String }) as FileDescriptor;
}

/** What protoc writes. Its first field is a file, which starts with the same tag as the set. */
function isSet(bytes: Uint8Array): boolean {
  const firstTag = 0x0a;
  const reader = new protobuf.Reader(bytes);
  return reader.uint32() === firstTag && reader.bytes()[0] === firstTag;
}
