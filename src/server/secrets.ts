import { readFile } from 'node:fs/promises';
import { createSecureContext } from 'node:tls';
import type { TlsOptions } from '../ingress/listeners.js';
import { systemClock } from '../lib/clock.js';
import { messageOf } from '../lib/errors.js';
import { invalidConfig } from '../model/errors.js';
import { checkTopicName } from '../model/names.js';
import { createEgressPolicy } from '../security/egress.js';
import type { GateSettings } from '../security/gate/index.js';
import { Keyring } from '../security/gate/keyring.js';
import type { Settings } from './settings.js';

export interface ServerSecrets {
  readonly gate: GateSettings & { readonly open: boolean };
  readonly tls: TlsOptions | undefined;
}

/** Reads the keys and certificates that the settings name, and checks all that the schema cannot. */
export async function loadSecrets(settings: Settings): Promise<ServerSecrets> {
  const { gate } = settings.security;
  checkStorage(settings.storage);
  createEgressPolicy(gate.egressAllow);
  if (gate.audit.topic !== undefined) checkTopicName(gate.audit.topic, 'security.gate.audit.topic');
  new Keyring(gate.principals ?? [], gate);
  const verifyJwt =
    gate.jwt &&
    (await (await import('../security/gate/jwt.js')).createJwtVerifier(gate.jwt, systemClock));
  return { gate: { ...gate, verifyJwt }, tls: await loadTls(settings.runtime.tls) };
}

function checkStorage({ type, nats }: Settings['storage']): void {
  const isClustered = nats.servers.length > 0;
  if (type === 'jetstream' && !isClustered)
    throw invalidConfig('storage.type is jetstream, so --nats must name the servers');
  if (type === 'lmdb' && isClustered) {
    throw invalidConfig(
      'storage.type is lmdb, which nodes cannot share; leave it out to use --nats',
    );
  }
}

async function loadTls(settings: Settings['runtime']['tls']): Promise<TlsOptions | undefined> {
  const { certFile, keyFile, caFile, requireClientCertificate, plaintext } = settings;
  if (!certFile && !keyFile && !caFile && !requireClientCertificate) return undefined;
  if (!certFile || !keyFile) throw invalidConfig('runtime.tls needs both certFile and keyFile');
  // Otherwise any certificate from a public authority would get in.
  if (requireClientCertificate && !caFile)
    throw invalidConfig('runtime.tls.requireClientCertificate needs caFile');
  if (requireClientCertificate && plaintext.length > 0)
    throw invalidConfig(
      'runtime.tls.plaintext would get around runtime.tls.requireClientCertificate',
    );
  try {
    const ca = caFile === undefined ? undefined : await readFile(caFile);
    const files = { cert: await readFile(certFile), key: await readFile(keyFile), ca };
    createSecureContext(files);
    return {
      ...files,
      requestCert: ca !== undefined,
      rejectUnauthorized: requireClientCertificate,
      plaintext,
    };
  } catch (error) {
    throw invalidConfig(
      `cannot use the files of runtime.tls, which must be in PEM form: ${messageOf(error)}`,
    );
  }
}
