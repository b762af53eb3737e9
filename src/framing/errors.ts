export const FRAMING_ERROR_CODES = [
  'TRUNCATED_FRAME',
  'UNKNOWN_VERSION',
  'MISSING_SCHEMA_HEADER',
  'BAD_SCHEMA_HEADER',
  'BAD_MESSAGE_INDEX',
  'BAD_COMPRESSION',
  'SCHEMA_NOT_FOUND',
  'SCHEMA_UNAVAILABLE',
  'RESOLVER_FAILED',
  'FORMAT_MISMATCH',
  'BAD_SCHEMA',
  'BAD_PAYLOAD',
  'TRAILING_BYTES',
  'LIMIT_EXCEEDED',
  'BAD_EVENT',
  'MISSING_SCHEMA',
  'VALIDATION_FAILED',
] as const;

export type FramingErrorCode = (typeof FRAMING_ERROR_CODES)[number];

/** Why a record could not be read. Its message holds no credential and none of the payload. */
export class FramingError extends Error {
  override readonly name = 'FramingError';
  readonly code: FramingErrorCode;

  constructor(code: FramingErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

const MESSAGE_LENGTH_MAX = 300;

/** A URL's user part or query, and whatever follows a word that announces a secret. */
const SECRETS = /(?<=\/\/)[^/\s]*@|(?<=:\/\/\S{1,2000})\?\S*|(?<=\b(?:Basic|Bearer) )\S+/g;

/** A word that is cut in two might no longer look like the secret that it is. */
function firstWords(message: string): string {
  const start = message.slice(0, MESSAGE_LENGTH_MAX);
  return start === message ? start : start.replace(/\S*$/, '…');
}

/** Stands in for another library's error, whose fields may hold a whole request or payload. */
export function cleaned(error: unknown): Error {
  const { name, message } =
    error instanceof Error
      ? error
      : new Error(typeof error === 'string' ? error : 'something other than an error was thrown');
  const { code } = (error ?? {}) as { code?: unknown };
  const copy = Object.assign(new Error(firstWords(message).replace(SECRETS, '…')), { name });
  return typeof code === 'string' ? Object.assign(copy, { code }) : copy;
}

/** A `maxDepth` may be set higher than the stack allows. */
export function isStackOverflow(error: unknown): boolean {
  return error instanceof RangeError && error.message.includes('call stack');
}
