/** What a terminal acts on, or lets reorder the text around it, in place of showing it. */
const UNSAFE = /[\p{Control}\p{Bidi_Control}\p{Line_Separator}\p{Paragraph_Separator}]/gu;

/** Anybody's text on one line, with escapes for whatever could take over a terminal. */
export function safe(text: string): string {
  return text.replace(UNSAFE, (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

/** One line on standard error, which keeps it out of a script's data. */
export function notice(message: string): void {
  console.error('actormesh: %s', safe(message));
}
