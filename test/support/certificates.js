import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { scratchFolder } from './folders.js';

/** Why tests that need certificates are skipped, or false. */
export const NO_OPENSSL =
  spawnSync('openssl', ['version']).status !== 0 && 'openssl is needed to make certificates';

/** Made by openssl. Without an issuer, it signs itself. */
export function certificate(name, issuer, altName = 'IP:127.0.0.1') {
  const [certFile, keyFile] = ['cert.pem', 'key.pem'].map((file) => join(scratchFolder(), file));
  const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=${name} -addext subjectAltName=${altName}`;
  const signer = issuer ? ['-CA', issuer.certFile, '-CAkey', issuer.keyFile] : [];
  const { status, stderr } = spawnSync('openssl', [
    ...request.split(' '),
    ...signer,
    '-out',
    certFile,
    '-keyout',
    keyFile,
  ]);
  if (status !== 0) throw new Error(String(stderr));
  return { certFile, keyFile, pem: { cert: readFileSync(certFile), key: readFileSync(keyFile) } };
}
