import { deferred } from '../../lib/async.js';
import { type AdminOptions, findCredential } from '../admin.js';
import { trafficToken } from '../api-client.js';
import { urlsOf } from './urls.js';

export interface RunOptions extends AdminOptions {
  readonly config?: string;
  readonly adminUrl?: string;
  readonly host?: string;
  readonly port?: number;
  readonly open?: boolean;
  readonly folder?: string;
  readonly workerId?: string;
}

export async function run(options: RunOptions): Promise<void> {
  const stop = deferred();
  for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => stop.resolve());
  // Loading takes a while, so it comes after the handlers.
  const [{ startWorker }, { loadSettings }, { createLogger }] = await Promise.all([
    import('../../connectors/runtime/worker.js'),
    import('../../server/load-settings.js'),
    import('../../server/logging.js'),
  ]);

  const { config, host, port, open, folder, workerId, tenant } = options;
  const environment = process.env;
  const settings = await loadSettings(
    { config, open, connector: { host, port, folder, workerId } },
    environment,
  );
  const urls = urlsOf(options.url);
  const adminUrls = options.adminUrl === undefined ? urls : urlsOf(options.adminUrl);
  const adminToken = await findAdminToken([...urls, ...adminUrls], {
    ...options,
    adminToken: options.adminToken ?? settings.security.gate.adminToken,
  });
  const token = trafficToken(options);
  if (tenant !== undefined && token === undefined)
    throw new Error("--tenant needs --token too: a credential of that tenant's, for its events");
  if (adminToken === undefined && settings.connector.definitions.length === 0)
    throw new Error(
      "nothing to run: give --config with connector.definitions, or --admin-token to run the mesh's",
    );

  const worker = await startWorker({
    ...settings.connector,
    open: settings.security.gate.open,
    allowedHosts: settings.security.gate.allowedHosts,
    mesh: { url: urls.map(String), token: token ?? adminToken },
    admin: { url: adminUrls.map(String), token: adminToken },
    tenant,
    environment,
    logger: await createLogger(settings.runtime),
  });
  console.log(`listening on ${worker.url}`);
  await stop.promise;
  await worker.stop();
}

/** It goes to all the URLs, so a data folder's token counts only if it may go to each. */
async function findAdminToken(urls: readonly URL[], options: AdminOptions) {
  const found = await Promise.all(urls.map((url) => findCredential(url, options, process.env)));
  return found.every(({ token }) => token !== undefined) ? found[0]?.token : undefined;
}
