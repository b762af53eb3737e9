import { validateHeaderName, validateHeaderValue } from 'node:http';
import { MeshError } from '../model/errors.js';

/** For headers that a caller wants the mesh to send. `reserved` matches those that it may not set. */
export function checkHeaders(
  headers: Readonly<Record<string, string>>,
  field: string,
  reserved?: RegExp,
): void {
  for (const [name, value] of Object.entries(headers)) {
    const refusal = (cause: string) =>
      new MeshError('INVALID_REQUEST', `${field}[${JSON.stringify(name)}] ${cause}`);
    if (reserved?.test(name)) throw refusal('is set by the mesh');
    try {
      validateHeaderName(name);
      validateHeaderValue(name, value);
    } catch {
      throw refusal('holds a character that HTTP does not allow');
    }
  }
}
