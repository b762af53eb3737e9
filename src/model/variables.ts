import { invalidConfig } from './errors.js';

/** `${NAME}` is a variable's value, and `$${NAME}` is the text `${NAME}`. */
const REFERENCE = /\$(\$?)\{([A-Za-z_]\w*)\}/g;

export type Environment = Readonly<Record<string, string | undefined>>;

/** The variables that a setting's value refers to. */
export function variablesIn(value: unknown): string[] {
  if (Array.isArray(value)) return value.flatMap(variablesIn);
  if (typeof value !== 'string') return [];
  return [...value.matchAll(REFERENCE)].flatMap(([, escape, name = '']) => (escape ? [] : name));
}

export function expand(value: unknown, setting: string, environment: Environment): unknown {
  if (Array.isArray(value)) return value.map((item) => expand(item, setting, environment));
  if (typeof value !== 'string') return value;
  return value.replace(REFERENCE, (reference, escape: string, name: string) => {
    if (escape) return reference.slice(1);
    const found = Object.hasOwn(environment, name) ? environment[name] : undefined;
    if (found !== undefined) return found;
    throw invalidConfig(`${setting} needs the variable ${name}, which is not set`);
  });
}
