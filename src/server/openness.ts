import { invalidConfig } from '../model/errors.js';
import type { Gate, GateSettings } from '../security/gate/index.js';
import { isLoopback } from '../security/hosts.js';
import type { Settings } from './settings.js';

/** Whether the network could reach the mesh with no credential, were none configured. */
export function isExposed({ host, tls }: Settings['runtime']): boolean {
  return !isLoopback(host) && !tls.requireClientCertificate;
}

/**
 * A file that is empty or half written is valid, and lacks a whole protection. So a reload may
 * change each of them, but only a restart takes one away.
 */
export function refuseOpening(gate: Gate, settings: GateSettings): void {
  const next = gate.preview({ settings });
  const signs = ({ signature }: GateSettings) => (signature?.secrets.length ?? 0) > 0;
  const losses = [
    [
      gate.hasCredentials && !next.hasCredentials,
      'have no principals and no jwt (to withdraw every token, write principals: [])',
    ],
    [!gate.isOpen && next.isOpen, 'would open the mesh'],
    [gate.rules.acl !== undefined && next.rules.acl === undefined, 'have no acl'],
    [signs(gate.settings) && !signs(settings), 'have no signature.secrets'],
  ] as const;
  const [, loss] = losses.find(([applies]) => applies) ?? [];
  if (loss !== undefined)
    throw invalidConfig(`the new settings ${loss}; if that is meant, restart the server`);
}
