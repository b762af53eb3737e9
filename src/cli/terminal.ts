import { escapeOf } from '../lib/json/json-error.js';

/** What a terminal acts on, or lets reorder the text around it, in place of showing it. */
const UNSAFE = /[\p{Control}\p{Bidi_Control}\p{Line_Separator}\p{Paragraph_Separator}]/gu;

/** Anybody's text on one line, with escapes for whatever could take over a terminal. */
export function safe(text: string): string {
  return text.replace(UNSAFE, escapeOf);
}

/** One line on standard error, which keeps it out of a script's data. */
export function notice(message: string): void {
  console.error('actormesh: %s', safe(message));
}
