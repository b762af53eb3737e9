import { adminTokenPath, readAdminToken } from '../server/admin-token.js';
import {
  ApiClient,
  type ApiOptions,
  type ApiRequest,
  type Credential,
  serverUrl,
} from './api-client.js';
import type { OutputOptions } from './output.js';
import { describeSystemError } from './system-error.js';

const TOKEN_VARIABLE = 'ACTORMESH_SECURITY_GATE_ADMIN_TOKEN';
/** `URL` has already brought every spelling of an address to one form. */
const LOOPBACK_HOST = /^(?:localhost|\[::1\]|127(?:\.\d+){3})$/;

export interface AdminOptions extends ApiOptions, OutputOptions {
  readonly adminToken?: string;
  readonly dataDir?: string;
  readonly tenant?: string;
}

/** The server that the options name, with the admin token. */
export async function adminApi(options: AdminOptions): Promise<ApiClient> {
  const url = serverUrl(options);
  return new ApiClient(url, {
    ...(await findCredential(url, options, process.env)),
    tenant: options.tenant,
  });
}

/** For a command that makes one request. */
export async function adminJson<T>(options: AdminOptions, path: string, request?: ApiRequest) {
  return (await adminApi(options)).json<T>(path, request);
}

/** The value to send for an option with a `--no-` form: null takes it off, undefined leaves it. */
export function setting<Given, Sent>(
  given: Given | false | undefined,
  toSent: (given: Given) => Sent,
) {
  if (given === undefined) return undefined;
  return given === false ? null : toSent(given);
}

/** The data folder's token was never chosen for this command, so it does not leave the machine. */
export async function findCredential(
  url: URL,
  { adminToken, dataDir }: AdminOptions,
  environment: NodeJS.ProcessEnv,
): Promise<Credential> {
  const given = (token: string, place: string) => ({
    token,
    ifRefused: `${url.origin} refused the admin token from ${place}`,
  });
  const missing = (hint: string) => ({
    token: undefined,
    ifRefused: `${url.origin} needs its admin token: give --admin-token or set ${TOKEN_VARIABLE} (${hint})`,
  });

  if (adminToken) return given(adminToken, '--admin-token');
  const variable = environment[TOKEN_VARIABLE];
  if (variable) return given(variable, TOKEN_VARIABLE);
  if (!LOOPBACK_HOST.test(url.hostname)) {
    return missing("a data folder's token is sent only to a loopback address");
  }
  const folder = dataDir ?? (environment.ACTORMESH_STORAGE_DATA || './data');
  const path = adminTokenPath(folder);
  const token = await readAdminToken(folder).catch((error: unknown) => {
    throw new Error(`cannot read ${path}: ${describeSystemError(error)}; give --admin-token`);
  });
  return token
    ? given(token, `${path}; give --admin-token or --data-dir`)
    : missing(`there is no ${path}; --data-dir names another folder`);
}
