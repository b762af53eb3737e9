import { Packr, RESET_BUFFER_MODE } from 'msgpackr';

/** The packer keeps the largest buffer that it ever needed, unless it is given a new one. */
const KEPT_BUFFER_BYTES_MAX = 4 * 1024 * 1024;

/** Plain MessagePack maps, without shared structures: any decoder can read a value alone. */
const packr = new Packr({ useRecords: false, variableMapSize: true });

/**
 * The result is overwritten by the next call, so copy it. Left to itself the packer would go
 * through one large buffer after another, and a small value that is kept would keep its buffer.
 */
export function packToSharedBuffer(value: unknown): Uint8Array {
  const packed = packr.pack(value, RESET_BUFFER_MODE);
  if (packed.length > KEPT_BUFFER_BYTES_MAX) packr.useBuffer(Buffer.allocUnsafeSlow(8192));
  return packed;
}

/** Binary values are views of the input. */
export function unpack(bytes: Uint8Array): unknown {
  return packr.unpack(bytes);
}
