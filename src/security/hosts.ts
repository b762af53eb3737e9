import { BlockList, isIPv4, isIPv6 } from 'node:net';
import { MeshError } from '../model/errors.js';

const HOST_HEADER = /^(?:\[(?<address>[^\]]+)\]|(?<name>[^:]+?)\.?)(?::\d*)?$/;

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet('127.0.0.0', 8);
LOOPBACK.addAddress('::1', 'ipv6');

/** Whether only this machine can reach a server that listens there. Other names may resolve anywhere. */
export function isLoopback(host: string): boolean {
  return host.toLowerCase() === 'localhost' || LOOPBACK.check(host, isIPv6(host) ? 'ipv6' : 'ipv4');
}

/**
 * Judges `Host` headers. A page whose own name has been pointed at this machine (DNS rebinding)
 * counts as same-origin, and only that name gives it away. An IP address cannot be rebound.
 */
export function hostFilter(allowedHosts: readonly string[]): (header?: string) => boolean {
  const patterns = ['localhost', ...allowedHosts].map((pattern) => pattern.toLowerCase());
  let lastAllowed = '';
  // A browser always sends the header.
  return (header = '') => {
    if (header === lastAllowed || header === '') return true;
    const { address, name } = HOST_HEADER.exec(header.toLowerCase())?.groups ?? {};
    const isAllowed =
      name === undefined
        ? isIPv6(address ?? '')
        : isIPv4(name) || patterns.some((pattern) => matches(pattern, name));
    if (isAllowed) lastAllowed = header;
    return isAllowed;
  };
}

function matches(pattern: string, name: string): boolean {
  return pattern.startsWith('*') ? name.endsWith(pattern.slice(1)) : name === pattern;
}

export function hostRefusal(header = '', setting = 'security.gate.allowedHosts'): MeshError {
  return new MeshError(
    'HOST_REFUSED',
    `the host ${JSON.stringify(header.slice(0, 260))} is refused: a server that needs no credential ` +
      `answers only to IP addresses, localhost and the names in ${setting}`,
  );
}
