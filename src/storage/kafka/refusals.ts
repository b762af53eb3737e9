import { messageOf } from '../../lib/errors.js';

interface KafkaRefusal {
  /** Kafka's own name for it, such as `NOT_LEADER_OR_FOLLOWER`. */
  readonly apiId: string;
  readonly canRetry: boolean;
  readonly serverErrorMessage?: string | null;
}

/** The error in an answer of Kafka's, as opposed to a failure to get one. */
export function refusalOf(error: unknown): KafkaRefusal | undefined {
  const causes: unknown[] = error instanceof AggregateError ? error.errors : [error];
  return causes.find((cause): cause is KafkaRefusal => cause instanceof Error && 'apiId' in cause);
}

/** For `catch`: turns that one refusal into undefined, and passes every other failure on. */
export const ignoreRefusal = (apiId: string) => (error: unknown) => {
  if (refusalOf(error)?.apiId === apiId) return undefined;
  throw error;
};

/** Makes `withRetries` try again, as after such an answer of Kafka's. */
export function retriable(apiId: string): Error {
  return Object.assign(new Error(apiId), { apiId, canRetry: true });
}

/** The client's outermost error names only the request, and no cause. */
export function explain(error: unknown): string {
  if (error instanceof AggregateError) return explain(error.errors[0]);
  const refusal = refusalOf(error);
  if (refusal) {
    const { apiId, serverErrorMessage } = refusal;
    return serverErrorMessage ? `${apiId} (${serverErrorMessage})` : apiId;
  }
  const { cause } = error as Error;
  return cause ? `${messageOf(error)} ${explain(cause)}` : messageOf(error);
}
