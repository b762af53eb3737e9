import { createHash, randomBytes, randomUUID } from 'node:crypto';

/** Names that are awkward as a subject, a path or an ordered key, and that must stay distinct. */
export const AWKWARD_NAMES = [
  ...['a', 'A', 'a.b', 'a_b', 'a/b', 'a b', 'a..b', '.', '/', '*', '>', '=', '%2E', '\\', '"$#@:'],
  ...['\u00e9', 'e\u0301', '\u00ff', '日本語', '\ufffd', '🎉', `${'日'.repeat(80)}🎉`],
];

export const bytes = (text) => Buffer.from(text);

export const text = (value) => Buffer.from(value).toString();

/** Larger than a NATS message may be, and incompressible. */
export const largeValue = () => randomBytes(3 * 1024 * 1024);

/** Stands for a large value in a comparison, so that a failure does not print it. */
export const digest = (value) => createHash('sha256').update(value).digest('hex');

/** Tests may share their back end, so each uses names of its own. */
export const freshName = () => `contract/${randomUUID()}`;

export const freshFence = (fields) => ({ actor: freshName(), shard: 0, epoch: 1, ...fields });

/** A change of state, with `puts` as an object of texts. */
export function change(puts, fields) {
  const entries = Object.entries(puts).map(([key, value]) => [key, bytes(value)]);
  return { puts: entries, deletes: [], ...fields };
}

/** Claims an actor, and resolves to its state as an object of texts. */
export async function claimState(storage, fence) {
  const { entries } = await storage.state.claim(fence);
  return Object.fromEntries(entries.map(([key, value]) => [key, text(value)]));
}

export const FENCED = { code: 'FENCED' };
