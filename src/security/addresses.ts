import { BlockList, isIPv6 } from 'node:net';

type Range = readonly [network: string, prefixBits: number];

const RESERVED_IPV4: readonly Range[] = [
  ['0.0.0.0', 8], // unspecified
  ['10.0.0.0', 8], // private
  ['100.64.0.0', 10], // carrier-grade NAT
  ['127.0.0.0', 8], // loopback
  ['169.254.0.0', 16], // link-local, where cloud metadata services live
  ['172.16.0.0', 12], // private
  ['192.0.0.0', 24], // protocol assignments
  ['192.0.2.0', 24], // documentation
  ['192.88.99.0', 24], // 6to4 relays
  ['192.168.0.0', 16], // private
  ['198.18.0.0', 15], // benchmarking
  ['198.51.100.0', 24], // documentation
  ['203.0.113.0', 24], // documentation
  ['224.0.0.0', 4], // multicast
  ['240.0.0.0', 4], // unassigned, and broadcast
];

const RESERVED_IPV6: readonly Range[] = [
  ['2001::', 23], // protocol assignments, Teredo among them
  ['2001:db8::', 32], // documentation
  ['3fff::', 20], // documentation
];

// A BlockList applies its IPv4 ranges to IPv4-mapped IPv6 addresses by itself.
const RESERVED = addressSet([
  ...RESERVED_IPV4,
  ...RESERVED_IPV4.flatMap(translations),
  ...RESERVED_IPV6,
]);

/** IPv6 has too many special ranges to list, so only global unicast and NAT64 can be public. */
const ROUTABLE = addressSet([
  ['0.0.0.0', 0],
  ['2000::', 3],
  ['64:ff9b::', 96],
]);

/** Whether an address belongs to the open internet. Text that is no address does not. */
export function isPublicAddress(address: string): boolean {
  return ROUTABLE(address) && !RESERVED(address);
}

/** A test for membership in any of the ranges. */
export function addressSet(ranges: readonly Range[]): (address: string) => boolean {
  const list = new BlockList();
  for (const [network, prefixBits] of ranges)
    list.addSubnet(network, prefixBits, familyOf(network));
  return (address) => list.check(address, familyOf(address));
}

function familyOf(address: string): 'ipv4' | 'ipv6' {
  return isIPv6(address) ? 'ipv6' : 'ipv4';
}

/** The NAT64 and 6to4 ranges that a gateway would forward to an IPv4 range. */
function translations([network, prefixBits]: Range): Range[] {
  const hex = Buffer.from(network.split('.').map(Number)).toString('hex');
  const groups = `${hex.slice(0, 4)}:${hex.slice(4)}`;
  return [
    [`64:ff9b::${groups}`, 96 + prefixBits],
    [`2002:${groups}::`, 16 + prefixBits],
  ];
}
