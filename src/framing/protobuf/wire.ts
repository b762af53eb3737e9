import protobuf, { type Type } from 'protobufjs';

/** A message as protobufjs decodes it: a field that was not set is not its own property. */
export type MessageFields = Readonly<Record<string, unknown>>;

/** The library's own reader takes bad UTF-8 in proto2, and skips a varint of any length. */
class StrictReader extends protobuf.Reader {
  override string(): string {
    return this.stringVerify();
  }

  override skip(length?: number): protobuf.Reader {
    if (length !== undefined) return super.skip(length);
    this.uint64();
    return this;
  }
}

export function decodeFields(type: Type, bytes: Uint8Array): MessageFields {
  return type.decode(new StrictReader(bytes));
}
