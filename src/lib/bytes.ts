/** A view keeps its whole buffer alive. This gives a copy, if that buffer is much larger. */
export function unshared(bytes: Uint8Array): Uint8Array {
  return bytes.buffer.byteLength > 2 * bytes.length ? new Uint8Array(bytes) : bytes;
}
