import { messageOf } from '../../lib/errors.js';

/** One line for an operator. */
export function describeFailure(error: unknown): string {
  // Node reports a refusal by each of a host's addresses in this way, with no message of its own.
  if (error instanceof AggregateError && error.message === '')
    return describeFailure(error.errors[0]);
  const message = messageOf(error);
  const [, driver] = /^Cannot find package '([^']+)'/.exec(message) ?? [];
  if (driver) return `this plugin needs a package: npm install ${driver}`;
  const cause =
    error instanceof Error && error.cause instanceof Error && describeFailure(error.cause);
  return cause && !message.includes(cause) ? `${message}: ${cause}` : message;
}
