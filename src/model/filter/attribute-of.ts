import type { Attributes } from '../event/attribute-map.js';

/** Own properties only: `constructor` is a valid attribute name, and no event inherits it. */
export function attributeOf(attributes: Attributes, name: string): Attributes[string] | undefined {
  return Object.hasOwn(attributes, name) ? attributes[name] : undefined;
}
