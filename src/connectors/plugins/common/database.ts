import { BadSetting, type Refusal, Refused, type SinkEntry } from '../../index.js';

// What jdbc, canal and mongodb share.

export type DataObject = Readonly<Record<string, unknown>>;

export function isDataObject(value: unknown): value is DataObject {
  return Boolean(value) && Object.getPrototypeOf(value) === Object.prototype;
}

export function dataObjectOf(value: unknown, refusal: string): DataObject {
  if (isDataObject(value)) return value;
  throw new Refused(refusal);
}

/** Names the settings that the user and the password came from. */
export function badLogin({ user, password }: { user?: string; password?: string }, cause: unknown) {
  const settings = new Set([user ? 'user' : 'url', password ? 'password' : 'url']);
  return new BadSetting([...settings], cause);
}

/** The writes that the entries ask for, in order, and the entries for which `writesOf` throws `Refused`. */
export function planWrites<Write>(
  entries: readonly SinkEntry[],
  writesOf: (entry: SinkEntry, index: number) => Write[],
): { writes: Write[]; refusals: Refusal[] } {
  const refusals: Refusal[] = [];
  const writes = entries.flatMap((entry, index) => {
    try {
      return writesOf(entry, index);
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      refusals.push({ index, reason: error.message });
      return [];
    }
  });
  return { writes, refusals };
}
