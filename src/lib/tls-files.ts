import { readFile } from 'node:fs/promises';

export interface TlsFiles {
  readonly caFile?: string;
  readonly certFile?: string;
  readonly keyFile?: string;
}

/** As `node:tls` takes them. */
export async function readTlsFiles({ caFile, certFile, keyFile }: TlsFiles) {
  const [ca, cert, key] = await Promise.all(
    [caFile, certFile, keyFile].map(async (file) => (file ? readFile(file) : undefined)),
  );
  return { ca, cert, key };
}
