import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

/** A folder of public conformance data, kept beside the checkout, and tap's option to skip without it. */
export function sharedFixtures(name) {
  const path = fileURLToPath(new URL(`../../../shared/fixtures/${name}/`, import.meta.url));
  return { path, skip: existsSync(path) ? false : `../shared/fixtures/${name} is absent` };
}
