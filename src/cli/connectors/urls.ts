import { serverUrl } from '../api-client.js';

/** The URLs in an option that may list several nodes. There is at least one. */
export function urlsOf(given: string | undefined): URL[] {
  const texts = (given ?? (process.env.ACTORMESH_URL || undefined))?.split(',') ?? [undefined];
  return texts.map((text) => serverUrl({ url: text?.trim() }));
}
