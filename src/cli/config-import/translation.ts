import { messageOf } from '../../lib/errors.js';
import { validate } from '../../model/validate.js';
import { settingsSchema } from '../../server/settings.js';
import type { Property } from './properties.js';

interface ConfigTree {
  [name: string]: unknown;
}

/** The config that is being made of some properties, and which of them it has made use of. */
export class Translation {
  readonly config: ConfigTree = {};
  /** What the operator must do before the mesh takes EventMesh's place. */
  readonly warnings: string[] = [];
  /** Comments on settings, by their names. */
  readonly notes = new Map<string, string>();
  readonly #properties = new Map<string, Property>();
  readonly #used = new Set<Property>();
  readonly #reasons = new Map<Property, string>();

  /** As in Java, the last of a key wins. Case is ignored: EventMesh spells its own name two ways. */
  constructor(properties: readonly Property[]) {
    for (const property of properties)
      this.#properties.set(property.key.toLowerCase(), {
        ...property,
        value: property.value.trim(),
      });
  }

  get leftOver(): { property: Property; reason: string | undefined }[] {
    return [...this.#properties.values()]
      .filter((property) => !this.#used.has(property))
      .map((property) => ({ property, reason: this.#reasons.get(property) }));
  }

  has(pattern: RegExp): boolean {
    return [...this.#properties.keys()].some((key) => pattern.test(key));
  }

  /** The first of these keys that has a value. It stays left over. */
  peek(...keys: string[]): Property | undefined {
    return this.#find(keys).find(({ value }) => value !== '');
  }

  /** Like `peek`, but that one counts as used, and any other with a value as overridden. */
  take(...keys: string[]): Property | undefined {
    const first = this.peek(...keys);
    for (const property of this.#find(keys)) {
      if (!first || property === first || property.value === '') this.#used.add(property);
      else this.leave(property, `Overridden by ${first.key}.`);
    }
    return first;
  }

  leave(property: Property | undefined, reason: string): void {
    if (!property) return;
    this.#used.delete(property);
    this.#reasons.set(property, reason);
  }

  /** Sets a setting, such as `runtime.port`. A value that it refuses is blamed on `origin`. */
  set(setting: string, value: unknown, origin?: Property): void {
    const path = setting.split('.');
    const name = path.pop() ?? '';
    path.reduce((tree, step) => (tree[step] ??= {}) as ConfigTree, this.config)[name] = value;
    try {
      validate(settingsSchema, this.config, 'setting', 'INVALID_CONFIG');
    } catch (error) {
      throw origin ? faultIn(origin, messageOf(error)) : error;
    }
  }

  /** Sets a setting from a property, if there is one. */
  copy(
    setting: string,
    origin: Property | undefined,
    read: (origin: Property) => unknown = ({ value }) => value,
  ): void {
    if (origin) this.set(setting, read(origin), origin);
  }

  #find(keys: readonly string[]): Property[] {
    return keys.flatMap((key) => this.#properties.get(key.toLowerCase()) ?? []);
  }
}

export function faultIn({ place, key }: Property, cause: string): Error {
  return new Error(`${place}: ${key}: ${cause}`);
}

export function integerOf(property: Property): number {
  if (/^[+-]?\d+$/.test(property.value)) return Number(property.value);
  throw faultIn(property, `expected a whole number, not '${property.value}'`);
}

export function isTrue(property: Property | undefined): boolean {
  if (!property) return false;
  if (/^(?:true|false)$/i.test(property.value)) return property.value.toLowerCase() === 'true';
  throw faultIn(property, `expected true or false, not '${property.value}'`);
}

export function listOf({ value }: Property): string[] {
  return [...new Set(value.split(/[\s,;]+/).filter(Boolean))];
}
