/** The longest delay that a timer takes, about 25 days; a longer one would fire at once. */
const DELAY_MS_MAX = 2 ** 31 - 1;

/** The delay that a `Retry-After` header asks for, in seconds or as an HTTP date. */
export function parseRetryAfter(header: string | undefined, nowMs: number): number | undefined {
  if (header === undefined) return undefined;
  const delayMs = /^\d+$/.test(header) ? Number(header) * 1000 : parseHttpDate(header) - nowMs;
  return Number.isNaN(delayMs) ? undefined : Math.min(Math.max(delayMs, 0), DELAY_MS_MAX);
}

function parseHttpDate(text: string): number {
  // Date.parse finds a date in almost anything, even "-1", and takes one with no zone as local.
  if (!/^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)/.test(text)) return NaN;
  return Date.parse(text.endsWith('GMT') ? text : `${text} GMT`);
}
