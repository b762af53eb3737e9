import { FramingError } from './errors.js';

const MIB = 1024 * 1024;

/** docs/framing.md says what each counts. A value equal to its limit passes. */
export const DEFAULT_FRAMING_LIMITS = Object.freeze({
  maxFrameBytes: 8 * MIB,
  maxInflatedBytes: 8 * MIB,
  maxIndexCount: 32,
  maxDepth: 100,
  maxItems: 1_000_000,
  maxHeaders: 1000,
  maxSchemaBytes: MIB,
  maxReferences: 256,
});

export type FramingLimits = Readonly<Record<keyof typeof DEFAULT_FRAMING_LIMITS, number>>;

export function limitsOf(given: Partial<FramingLimits> = {}): FramingLimits {
  const changes = Object.entries<number | undefined>(given).filter(
    ([, value]) => value !== undefined,
  );
  for (const [name, value = 0] of changes) {
    if (!Object.hasOwn(DEFAULT_FRAMING_LIMITS, name))
      throw new TypeError(`there is no limit ${name}`);
    if (!Number.isSafeInteger(value) || value < 0)
      throw new TypeError(`${name} must be a whole number`);
  }
  return { ...DEFAULT_FRAMING_LIMITS, ...Object.fromEntries(changes) };
}

export function exceeded(limits: FramingLimits, name: keyof FramingLimits): FramingError {
  return new FramingError('LIMIT_EXCEEDED', `it is past ${name}, which is ${limits[name]}`);
}

export function checkLimit(limits: FramingLimits, name: keyof FramingLimits, value: number): void {
  if (value > limits[name]) throw exceeded(limits, name);
}
