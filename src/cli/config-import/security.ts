import { hostFilter } from '../../security/hosts.js';
import { isTrue, type Translation } from './translation.js';

export function hadCredentials(from: Translation): boolean {
  return (
    from.peek('eventmesh.a2a.token') !== undefined ||
    isTrue(from.peek('eventMesh.server.security.enabled'))
  );
}

/** Writes what EventMesh's unmodified clients need, where the mesh's own default is stricter. */
export function translateSecurity(from: Translation): void {
  const setWithNote = (setting: string, value: unknown, note: string) => {
    from.set(setting, value);
    from.notes.set(setting, note);
  };
  const { tcpPort, grpcPort, instanceUrl } = from.config.runtime as Record<string, unknown>;
  const plaintext = Object.entries({ tcp: tcpPort, grpc: grpcPort }).flatMap(([name, port]) =>
    port === undefined ? [] : name,
  );
  if (plaintext.length > 0) {
    setWithNote(
      'runtime.tls.plaintext',
      plaintext,
      "EventMesh's clients use no TLS on these ports, so they stay without it if you turn TLS on.",
    );
  }
  setWithNote(
    'security.gate.signature.coversData',
    false,
    "If you set secrets, this accepts EventMesh's signature, which leaves an event's data out.",
  );
  if (hadCredentials(from) || isTrue(from.peek('eventmesh.tls.needClientAuth'))) return;

  setWithNote(
    'security.gate.open',
    true,
    'As in EventMesh, callers need no credential: anyone who reaches runtime.host can publish and consume.',
  );
  const advertised = typeof instanceUrl === 'string' ? new URL(instanceUrl).hostname : '';
  setWithNote(
    'security.gate.allowedHosts',
    hostFilter([])(advertised) ? [] : [advertised.replace(/\.$/, '')],
    'List each name by which HTTP clients call the mesh. IP addresses and localhost always work.',
  );
  from.warnings.push(
    'callers need no credential, as in EventMesh; an open mesh refuses HTTP clients that call it by a name outside security.gate.allowedHosts',
  );
}
