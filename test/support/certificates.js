import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { scratchFolder } from './folders.js';

/** For 127.0.0.1, made by openssl. */
export function certificate(name, issuer) {
  const [certFile, keyFile] = ['cert.pem', 'key.pem'].map((file) => join(scratchFolder(), file));
  const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=${name} -addext subjectAltName=IP:127.0.0.1`;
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
