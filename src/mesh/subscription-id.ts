import { hash } from 'node:crypto';

/** Derived from what it is, so that all who subscribe to the same thing reach the same actor. */
export function subscriptionIdOf(identity: readonly string[]): string {
  const hex = hash('sha256', JSON.stringify(identity));
  // A UUID of version 8, since EventMesh's ids are UUIDs.
  return hex.replace(/^(.{8})(.{4})(.{3})(.{3})(.{12}).*/, '$1-$2-8$3-8$4-$5');
}
