import type { Evaluation } from './evaluation.js';

/** A compiled pattern is a list of code points and of these two wildcards. */
const ANY_RUN = -1;
const ANY_ONE = -2;

function partsOf(pattern: string): number[] {
  return Array.from(pattern.matchAll(/\\[%_]|./gsu), ([part]) => {
    if (part === '%') return ANY_RUN;
    if (part === '_') return ANY_ONE;
    return part.codePointAt(/^\\./.test(part) ? 1 : 0) ?? 0;
  });
}

/** The literal text before a pattern's first wildcard, and after its last. */
export function literalEndsOf(pattern: string) {
  const literals = [''];
  for (const part of partsOf(pattern)) {
    literals.push(part < 0 ? '' : (literals.pop() ?? '') + String.fromCodePoint(part));
  }
  return { start: literals[0] ?? '', end: literals.at(-1) ?? '', hasWildcard: literals.length > 1 };
}

export function compileLike(pattern: string): (text: string, evaluation: Evaluation) => boolean {
  const parts = partsOf(pattern);
  return (text, evaluation) => matches(parts, text, evaluation);
}

/**
 * On a mismatch, only the latest `%` takes one more character: it can absorb whatever an earlier
 * one could. So the work is at most text times pattern, and the budget cuts that short.
 */
function matches(parts: readonly number[], text: string, evaluation: Evaluation): boolean {
  let partAt = 0;
  let textAt = 0;
  let partAfterRun: number | undefined;
  let textAfterRun = 0;

  while (textAt < text.length) {
    if (!evaluation.spend(1)) return false;
    const part = parts[partAt];
    if (part === ANY_RUN) {
      partAfterRun = ++partAt;
      textAfterRun = textAt;
      if (partAt === parts.length) return true;
    } else if (part === ANY_ONE || part === text.codePointAt(textAt)) {
      partAt++;
      textAt = nextCharacter(text, textAt);
    } else if (partAfterRun === undefined) {
      return false;
    } else {
      partAt = partAfterRun;
      textAt = textAfterRun = nextCharacter(text, textAfterRun);
    }
  }
  while (parts[partAt] === ANY_RUN) partAt++;
  return partAt === parts.length;
}

function nextCharacter(text: string, at: number): number {
  return at + ((text.codePointAt(at) ?? 0) > 0xffff ? 2 : 1);
}
