const DATE = String.raw`\d{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])`;
const HOUR_AND_MINUTE = String.raw`(?:[01]\d|2[0-3]):[0-5]\d`;
const SECOND = String.raw`(?:[0-5]\d|60)(?:\.\d+)?`;
const RFC_3339 = new RegExp(
  `^${DATE}[Tt]${HOUR_AND_MINUTE}:${SECOND}(?:[Zz]|[+-]${HOUR_AND_MINUTE})$`,
);

/** Whether the text is an RFC 3339 timestamp on a day that exists. */
export function isTimestamp(text: string): boolean {
  if (!RFC_3339.test(text)) return false;
  const day = numberAt(text, 8);
  return day <= 28 || day <= daysIn(100 * numberAt(text, 0) + numberAt(text, 2), numberAt(text, 5));
}

/** Of a valid timestamp. `Date` knows no leap second, so that counts as the second after it. */
export function timestampMs(text: string): number {
  if (numberAt(text, 17) < 60) return Date.parse(text);
  return Date.parse(`${text.slice(0, 17)}59${text.slice(19)}`) + 1000;
}

function daysIn(year: number, month: number): number {
  if (month === 2) return year % 4 === 0 && (year % 100 !== 0 || year % 400 === 0) ? 29 : 28;
  return month === 4 || month === 6 || month === 9 || month === 11 ? 30 : 31;
}

/** The number that two digits spell. */
function numberAt(text: string, at: number): number {
  return 10 * (text.charCodeAt(at) - 0x30) + (text.charCodeAt(at + 1) - 0x30);
}

/** In a query string the + of an offset, if it was not escaped, has become a space. */
export function withPlus(text: string): string {
  return text.replace(/ (?=\d\d:\d\d$)/, '+');
}
