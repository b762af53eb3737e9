import { KEY_OF_1X } from './runtime.js';
import { hadCredentials } from './security.js';
import { isTrue, type Translation } from './translation.js';

/** What takes the place of keys that have no counterpart. The first pattern that matches counts. */
const ADVICE: readonly (readonly [RegExp, string])[] = [
  [/^(?:kafka\.)?(?:ssl|sasl|security)\./, 'See storage.kafka.tls and storage.kafka.sasl.'],
  [
    /\.(?:kafka|rocketmq5?)\.|^namesrvaddr$/,
    "Another broker's, or tuning that the mesh does not take.",
  ],
  [
    /\.(?:meta|metastorage|registry)\b|\.topology$/,
    'Nodes share their state through storage.nats.',
  ],
  [/\.(?:tls|ssl|usetls)\./, 'runtime.tls takes PEM files, for all ports.'],
  [/\.security\.|\.a2a\.token$/, 'See security.gate.principals, jwt and acl.'],
  [/\.a2a\./, 'Agents are always served, on runtime.port, and their tasks always stored.'],
  [/\.blacklist\./, 'All private addresses are refused, unless in security.gate.egressAllow.'],
  [/reqnumpersecond$/, "See security.gate.quotas, and each topic's rate limit."],
  [
    /\.maxevent(?:batch)?size$/,
    'runtime.limits.eventBytes and bodyBytes count whole events, in bytes.',
  ],
  [/\.retry\./, 'Each subscription has its own maxAttempts and backoffMs.'],
  [/\.metrics\./, 'Prometheus metrics are always at /metrics, behind the admin token.'],
  [/\.trace\./, 'runtime.tracing.endpoint takes an OTLP collector.'],
];

export function adviceFor(key: string): string {
  const [, advice] = ADVICE.find(([pattern]) => pattern.test(key.toLowerCase())) ?? [];
  return advice ?? 'The mesh has no such setting.';
}

/** Warns of each protection or guarantee that EventMesh had, and the new config lacks. */
export function warnOfLosses(from: Translation): void {
  const isOn = (...keys: string[]) => keys.some((key) => isTrue(from.peek(key)));
  const hadTls =
    from.peek('eventmesh.tls.keystore') ??
    isOn('eventMesh.server.useTls.enabled', 'eventMesh.server.admin.useTls.enabled');
  const wasCluster =
    (from.peek('eventmesh.meta.type') && from.peek('eventmesh.meta.addr')) ??
    isOn(
      'eventMesh.metaStorage.plugin.enabled',
      'eventMesh.registry.plugin.enabled',
      'eventMesh.server.registry.enabled',
    );
  const losses = [
    [
      hadTls,
      'TLS was on and is now off; export the key store as PEM, and set runtime.tls.certFile and keyFile',
    ],
    [
      isOn('eventmesh.tls.needClientAuth'),
      'clients needed a certificate and now do not; set runtime.tls.caFile and requireClientCertificate',
    ],
    [
      hadCredentials(from),
      'callers needed a credential, and none is carried over; set security.gate.principals or jwt',
    ],
    [wasCluster, 'this was a node of a cluster and now stands alone; set storage.nats.servers'],
    [
      from.has(KEY_OF_1X),
      'webhooks on private addresses are now refused; list them in security.gate.egressAllow',
    ],
    [true, 'the mesh listens only on loopback; set runtime.host for clients on other machines'],
  ] as const;
  from.warnings.push(...losses.filter(([applies]) => applies).map(([, warning]) => warning));
}
