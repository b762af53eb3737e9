import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from './packed.js';

export const pageOf = (path) => readFileSync(join(ROOT, path), 'utf8');

/** The first code block of a page that has this text in it, aimed at the server at `url`. */
export function blockOf(path, text, url) {
  const blocks = [...pageOf(path).matchAll(/^```\w+\n([^]*?)^```$/gm)].map(([, code]) => code);
  const block = blocks.find((code) => code.includes(text));
  if (!block) throw new Error(`${path} has no block with ${text}`);
  return url ? block.replaceAll(/(?:http:\/\/127\.0\.0\.1|localhost):10105/g, url) : block;
}
