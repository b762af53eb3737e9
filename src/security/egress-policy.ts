import { isIP } from 'node:net';
import { domainToASCII } from 'node:url';
import { MeshError } from '../model/errors.js';
import { addressSet, isPublicAddress } from './addresses.js';

const SETTING = 'security.gate.egressAllow';

/** The exceptions to the rule that outgoing requests go only to public addresses. */
export interface EgressPolicy {
  readonly rules: readonly Rule[];
}

interface Rule {
  /** Absent when the rule holds for every port. */
  readonly port: number | undefined;
  readonly covers: (host: string, address: string) => boolean;
}

/** Each entry is an IP address, a CIDR range or a host name, with or without `:port`. */
export function createEgressPolicy(allow: readonly string[]): EgressPolicy {
  return { rules: allow.map(parseRule) };
}

/**
 * Refuses what can be told from the URL alone. Most names pass here, and are judged by the
 * addresses that they resolve to each time a connection is made. No message repeats the URL,
 * which may hold a token.
 */
export function checkUrl(policy: EgressPolicy, url: string): URL {
  if (!URL.canParse(url)) throw refused('the URL is not a valid absolute URL');
  const parsed = new URL(url);
  if (parsed.protocol !== 'http:' && parsed.protocol !== 'https:') {
    throw refused('the URL must start with http:// or https://');
  }
  if (parsed.username || parsed.password) {
    throw refused('the URL must not hold a user or password; send an Authorization header');
  }
  const addresses = impliedAddresses(hostOf(parsed));
  if (addresses && !addresses.some((address) => mayConnect(policy, parsed, address))) {
    throw notPublic(parsed);
  }
  return parsed;
}

/** Whether a request for `url` may go to `address`, which its host is or resolves to. */
export function mayConnect(policy: EgressPolicy, url: URL, address: string): boolean {
  const host = hostOf(url);
  const port = portOf(url);
  return (
    isPublicAddress(address) ||
    policy.rules.some((rule) => (rule.port ?? port) === port && rule.covers(host, address))
  );
}

/** Leaves out what the name resolved to, so that it does not map the private network. */
export function notPublic(url: URL): MeshError {
  const entry = `${url.hostname}:${portOf(url)}`;
  return refused(`${url.hostname} is not a public host; to allow it, add "${entry}" to ${SETTING}`);
}

function refused(message: string): MeshError {
  return new MeshError('EGRESS_REFUSED', message);
}

/** The URL parser has already turned spellings such as `0x7f.1` into plain addresses. */
function hostOf(url: URL): string {
  return url.hostname.replace(/^\[|\]$|\.$/g, '');
}

function portOf(url: URL): number {
  if (url.port) return Number(url.port);
  return url.protocol === 'https:' ? 443 : 80;
}

function impliedAddresses(host: string): string[] | undefined {
  if (isIP(host)) return [host];
  return host === 'localhost' || host.endsWith('.localhost') ? ['127.0.0.1', '::1'] : undefined;
}

function parseRule(entry: string): Rule {
  // An IPv6 address without brackets fits neither pattern, and so is taken whole.
  const [, target = entry, portText] =
    /^\[(.*:.*)\](?::(\d+))?$/.exec(entry) ?? /^([^:]+):(\d+)$/.exec(entry) ?? [];
  const port = portText === undefined ? undefined : Number(portText);
  const covers = parseRange(target) ?? parseName(target);
  if (!covers || (port !== undefined && (port < 1 || port > 65_535))) {
    throw new MeshError(
      'INVALID_CONFIG',
      `${SETTING}: ${JSON.stringify(entry)} is not an IP address, a CIDR range or a host name, ` +
        'with an optional port as in 10.0.0.1:80 or [::1]:80',
    );
  }
  return { port, covers };
}

function parseRange(text: string): Rule['covers'] | undefined {
  const [, network = '', bitsText] = /^([^/%]+)(?:\/(\d+))?$/.exec(text) ?? [];
  const addressBits = isIP(network) === 4 ? 32 : 128;
  const prefixBits = Number(bitsText ?? addressBits);
  if (!isIP(network) || prefixBits > addressBits) return undefined;
  const contains = addressSet([[network, prefixBits]]);
  return (_host, address) => contains(address);
}

function parseName(text: string): Rule['covers'] | undefined {
  if (!/^[\p{L}\p{M}\p{N}_.-]+$/u.test(text)) return undefined;
  const name = domainToASCII(text).replace(/\.$/, '');
  // A shorthand such as `10.1` reads as an address here; it is more likely a mistake than meant.
  if (name.split('.').includes('') || isIP(name)) return undefined;
  return (host) => host === name;
}
