import { createHmac, timingSafeEqual } from 'node:crypto';
import { TICKET_PREFIX } from '../../model/names.js';
import { isOperator, type Standing, type TicketScope } from './context.js';
import type { Keyring } from './keyring.js';

// A ticket is `ticket.<claims>.<mac>`, and nothing is stored for it. Its MAC also covers the
// configured credential that asked for it, so it is void as soon as that is withdrawn.

interface Claims extends Omit<Standing, 'anchor' | 'expiresAtMs' | 'ticket'> {
  readonly isAnchored: boolean;
  /** When the credential that asked for it expires. */
  readonly expiresAtMs: number | null;
  /** Until when it opens anything. What it has opened stays open. */
  readonly usableUntilMs: number;
  readonly ticket: TicketScope;
}

function macOf(key: Uint8Array, claims: string, anchor: string | null): Buffer {
  return Buffer.from(
    createHmac('sha256', key)
      .update(`${claims}.${anchor ?? ''}`)
      .digest('base64url'),
  );
}

export function writeTicket(
  key: Uint8Array,
  { anchor, ...standing }: Standing,
  terms: Pick<Claims, 'ticket' | 'usableUntilMs'>,
): string {
  const claims: Claims = { ...standing, ...terms, isAnchored: anchor !== null };
  const text = Buffer.from(JSON.stringify(claims)).toString('base64url');
  return `${TICKET_PREFIX}${text}.${macOf(key, text, anchor).toString()}`;
}

/** Undefined if it is not one of ours, or its credential is gone. */
export function readTicket(
  key: Uint8Array,
  ticket: string,
  keyring: Keyring,
): (Standing & Pick<Claims, 'usableUntilMs'>) | undefined {
  const [text = '', mac = '', ...rest] = ticket.slice(TICKET_PREFIX.length).split('.');
  const claims = rest.length === 0 ? parseClaims(text) : undefined;
  if (!claims) return undefined;
  const given = Buffer.from(mac);
  const embedded = { ...claims, anchor: null, expiresAtMs: claims.expiresAtMs ?? Infinity };
  const candidates = claims.isAnchored ? keyring.named(claims.kind, claims.principal) : [embedded];
  const issuer = candidates.find(({ anchor }) => {
    const expected = macOf(key, text, anchor);
    return given.length === expected.length && timingSafeEqual(given, expected);
  });
  if (!issuer || !(isOperator(issuer) || issuer.tenant === claims.tenant)) return undefined;
  const { tenant, usableUntilMs } = claims;
  return { ...issuer, tenant, usableUntilMs, ticket: claims.ticket };
}

/** The result is not to be trusted before its MAC has been checked. */
function parseClaims(text: string): Claims | undefined {
  try {
    return (JSON.parse(Buffer.from(text, 'base64url').toString()) as Claims | null) ?? undefined;
  } catch {
    return undefined;
  }
}
