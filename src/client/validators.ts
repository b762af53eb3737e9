import type { StandardSchemaV1 } from '@standard-schema/spec';
import { type MaybePromise, settlesWithin } from '../lib/async.js';
import { messageOf } from '../lib/errors.js';
import { invalidConfig, MeshError } from '../model/errors.js';
import { clientClock } from './clock.js';
import { decodeEvent } from './events.js';
import type { Schemas } from './topics.js';

/** A reason is cut at 512 characters, so more would not be read. */
const ISSUES_SHOWN = 5;

/** The validator's output, or what is wrong with the data. */
export type Verdict = { readonly data: unknown } | MeshError;

/** Checks events' data against the Standard Schemas of their topics. */
export class Validators {
  readonly #schemas = new Map<string, StandardSchemaV1>();
  readonly #exactNumbers: boolean;

  constructor(schemas: Schemas, exactNumbers: boolean) {
    this.#exactNumbers = exactNumbers;
    for (const [topic, schema] of Object.entries(schemas)) {
      if (schema === undefined) continue;
      if (typeof (schema as Partial<typeof schema> | null)?.['~standard']?.validate !== 'function')
        throw invalidConfig(`the schema of ${topic} must be a Standard Schema`);
      if (topic.includes('+'))
        throw invalidConfig(`schemas must name topics, and ${topic} is a pattern`);
      this.#schemas.set(topic, schema);
    }
  }

  has(topic: string): boolean {
    return this.#schemas.size > 0 && this.#schemas.has(topic);
  }

  /** It throws or rejects if the validator does, which says nothing about the data. */
  judge(topic: string, data: unknown): MaybePromise<Verdict> {
    const result = this.#schemas.get(topic)?.['~standard'].validate(data) ?? { value: data };
    // Not `instanceof`: under Jest or in a frame, the promise may be of another realm.
    return 'then' in result
      ? Promise.resolve(result).then((settled) => verdictOf(topic, settled))
      : verdictOf(topic, result);
  }

  /**
   * Why an event may not be published, if there is a reason. It judges the data as a consumer will
   * read it, in which a Date has become a string. It neither throws nor rejects.
   */
  refusalOf(topic: string, text: string): MaybePromise<MeshError | undefined> {
    if (!this.has(topic)) return undefined;
    const refusal = (verdict: Verdict) => (verdict instanceof MeshError ? verdict : undefined);
    const failure = (cause: unknown) =>
      new MeshError('INVALID_EVENT', `the validator of ${topic} failed: ${messageOf(cause)}`, {
        cause,
      });
    try {
      const verdict = this.judge(topic, decodeEvent(text, this.#exactNumbers).data);
      return verdict instanceof Promise ? verdict.then(refusal, failure) : refusal(verdict);
    } catch (cause) {
      return failure(cause);
    }
  }

  /** The same, for a caller that has no time-out of its own. */
  refusalWithin(
    topic: string,
    text: string,
    timeoutMs: number,
  ): MaybePromise<MeshError | undefined> {
    const refusal = this.refusalOf(topic, text);
    if (!(refusal instanceof Promise)) return refusal;
    return settlesWithin(clientClock, timeoutMs, refusal).then((hasSettled) =>
      hasSettled ? refusal : validatorTimeout(topic, timeoutMs),
    );
  }
}

export function validatorTimeout(topic: string, timeoutMs: number): MeshError {
  return new MeshError(
    'UNAVAILABLE',
    `the validator of ${topic} gave no answer within ${timeoutMs} ms`,
  );
}

function verdictOf(topic: string, result: StandardSchemaV1.Result<unknown>): Verdict {
  const { issues } = result;
  if (!issues) return { data: result.value };
  const shown = issues.slice(0, ISSUES_SHOWN).map(describe).join('; ');
  return new MeshError('INVALID_EVENT', `the event does not fit the schema of ${topic}: ${shown}`, {
    cause: issues,
  });
}

function describe({ path = [], message }: StandardSchemaV1.Issue): string {
  const keys = Array.from(path, (step) => String(typeof step === 'object' ? step.key : step));
  return `${['data', ...keys].join('.')}: ${message}`;
}
