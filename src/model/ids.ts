import { hash } from 'node:crypto';

/** A UUID of version 8 from 30 hexadecimal digits or more, since EventMesh's and A2A's ids are UUIDs. */
export function uuidOf(hex: string): string {
  return hex.replace(/^(.{8})(.{4})(.{3})(.{3})(.{12}).*/, '$1-$2-8$3-8$4-$5');
}

/** The same for the same identity, on any node and in any release. */
export function derivedIdOf(identity: readonly (string | null)[]): string {
  return uuidOf(hash('sha256', JSON.stringify(identity)));
}

/** Derived from what it is, so that all who subscribe to the same thing reach the same actor. */
export function subscriptionIdOf(
  tenant: string,
  topic: string,
  holder: 'group' | 'client',
  name: string,
): string {
  return derivedIdOf([tenant, topic, holder, name]);
}
