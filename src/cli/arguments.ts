import { InvalidArgumentError } from 'commander';
import { DURATION_UNITS, parseQuantity, SIZE_UNITS } from './units.js';

// Parsers for the values of options, and the options that commands share.

export const DEFAULT_URL = 'http://127.0.0.1:10105';
export const TOKEN_OPTION = [
  '--token <token>',
  'credential for the gate (default: $ACTORMESH_TOKEN)',
] as const;
export const URL_OPTION = [
  '--url <url>',
  `the server (default: $ACTORMESH_URL, else ${DEFAULT_URL})`,
] as const;
export const LIMIT_OPTION = [
  '--limit <count>',
  'stop after so many, and say how to go on',
  count,
] as const;
export const POSITION_HELP = 'earliest, latest, an RFC 3339 time, or an age such as 10m';

const TIME_START = /^\d{4}-\d\d-\d\d[Tt]/;

function refuse(expected: string): never {
  throw new InvalidArgumentError(`It must be ${expected}.`);
}

export function integer(text: string): number {
  return /^\d+$/.test(text) ? Number(text) : refuse('a whole number');
}

export function count(text: string): number {
  return integer(text) || refuse('at least 1');
}

export function duration(text: string): number {
  return parseQuantity(text, DURATION_UNITS) ?? refuse('a number with ms, s, m, h or d');
}

export function size(text: string): number {
  return parseQuantity(text, SIZE_UNITS) ?? refuse('a number with B, KiB, MiB, GiB or TiB');
}

/** A word, because commander turns a null into an empty string. */
export function orUnlimited(parse: (text: string) => number) {
  return (text: string) => (text === 'unlimited' ? text : parse(text));
}

/** An age becomes the time that long ago. The server checks the details of any other time. */
export function time(text: string): string {
  if (TIME_START.test(text)) return text;
  const ageMs =
    parseQuantity(text, DURATION_UNITS) ??
    refuse('a time such as 2026-01-31T09:30:00Z, or an age such as 10m');
  return new Date(Math.max(0, Date.now() - ageMs)).toISOString();
}

/** It takes no age, which means the past in every other option. */
export function dueTime(text: string): string {
  if (TIME_START.test(text)) return text;
  return refuse('a time such as 2026-01-31T09:30:00Z; for a time from now, use --delay');
}

/** Such as 10/s or 500/15m. It gives the number for one second. */
export function rate(text: string): number {
  const [, amount, length, unit] = /^(\d+(?:\.\d+)?)\/([\d.]*)(\w+)$/.exec(text) ?? [];
  const periodMs = parseQuantity(`${length || 1}${unit ?? ''}`, DURATION_UNITS);
  if (!periodMs || !Number(amount)) refuse('a rate above 0, such as 10/s, 100/m or 500/15m');
  return (Number(amount) * 1000) / periodMs;
}

export function position(text: string): string {
  if (text === 'earliest' || text === 'latest') return text;
  return /^\d/.test(text) ? time(text) : refuse(POSITION_HELP);
}

export function repeated(text: string, earlier: readonly string[] = []): string[] {
  return [...earlier, text];
}

/** Wrapped, since commander takes null for no value. */
export function json(text: string): { value: unknown } {
  try {
    return { value: JSON.parse(text) };
  } catch {
    return refuse('JSON; mind the quotes of your shell');
  }
}
