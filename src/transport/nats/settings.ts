import { unescape } from 'node:querystring';
import type { TlsFiles } from '../../lib/tls-files.js';
import { MeshError } from '../../model/errors.js';

/** Below it, headers and the list of a commit's parts leave no room for data. */
const MAX_PAYLOAD_MIN = 4096;

export interface NatsSettings {
  /** Such as `nats://host:4222` or `tls://user:password@host:4222`. */
  readonly servers: readonly string[];
  readonly cluster: string;
  readonly user?: string;
  readonly password?: string;
  readonly token?: string;
  /** A `.creds` file, with a user's JWT and seed. */
  readonly credentialsFile?: string;
  readonly tls: TlsFiles;
}

/** The client ignores credentials in a URL, and they must not reach a log. */
export function splitCredentials(settings: NatsSettings) {
  const urls = settings.servers.map((server, index) => {
    const text = server.includes('://') ? server : `nats://${server}`;
    if (URL.canParse(text) && /^(?:nats|tls):\/\/./.test(text)) return new URL(text);
    throw new MeshError(
      'INVALID_CONFIG',
      `NATS server ${index + 1} must be a URL such as nats://host:4222`,
    );
  });
  const given = urls.find(({ username }) => username !== '');
  const name = given && unescape(given.username);
  const password = given?.password ? unescape(given.password) : undefined;
  return {
    servers: urls.map(({ host }) => host),
    user: settings.user ?? (password === undefined ? undefined : name),
    password: settings.password ?? password,
    token: settings.token ?? (password === undefined ? name : undefined),
  };
}

/** Returns the refusal, if a mesh cannot run on the server. */
export function checkServer(
  info: { version: string; max_payload: number } | undefined,
): MeshError | undefined {
  const { version = 'unknown', max_payload: maxPayload = 0 } = info ?? {};
  const [major = 0, minor = 0] = version.split('.').map(Number);
  if (!(major > 2 || (major === 2 && minor >= 12))) {
    return new MeshError(
      'CANNOT_JOIN',
      `nats-server ${version} is too old: before 2.12 its conditional writes are not safe, so two nodes could both own a partition; use 2.14 or later`,
    );
  }
  if (maxPayload >= MAX_PAYLOAD_MIN) return undefined;
  return new MeshError(
    'CANNOT_JOIN',
    `NATS has a max_payload of ${maxPayload} bytes, and a mesh needs ${MAX_PAYLOAD_MIN}; use the default of 1 MiB`,
  );
}
