import { get as getPlain, type IncomingMessage } from 'node:http';
import { get as getSecure, type RequestOptions } from 'node:https';
import { json } from 'node:stream/consumers';
import { z } from 'zod';
import { sleep, systemClock as clock } from '../../lib/clock.js';
import { messageOf } from '../../lib/errors.js';
import type { Logger } from '../../lib/logger.js';
import { readTlsFiles } from '../../lib/tls-files.js';
import { MeshError } from '../../model/errors.js';
import type { NatsSettings } from './settings.js';

// JetStream confirms a write before it is on any disk, unless its server has `sync_interval:
// always`. Only the server's monitoring port tells a client which it is.

const ANSWER_TIMEOUT_MS = 2000;
const RETRY_MS = 250;
const OPT_OUT =
  'set storage.nats.verifySync to false (ACTORMESH_STORAGE_NATS_VERIFY_SYNC=false), and accept that a power cut may lose confirmed events';

interface SyncSettings extends Pick<NatsSettings, 'tls'> {
  readonly monitorUrls: readonly string[];
  readonly verifySync: boolean;
}

const jszSchema = z.object({
  server_id: z.string(),
  disabled: z.boolean().optional(),
  config: z.object({ sync_always: z.boolean().optional() }).optional(),
  meta_cluster: z.object({ cluster_size: z.int() }).optional(),
});
const routezSchema = z.object({
  server_id: z.string(),
  server_name: z.string(),
  routes: z.array(z.object({ remote_id: z.string() })).nullish(),
});

/** What one server's monitoring port says. */
interface ServerReport {
  readonly url: string;
  readonly id: string;
  readonly name: string;
  readonly syncsAlways: boolean;
  /** The JetStream servers of its cluster, those that are down too. */
  readonly clusterSize: number;
  /** The ids of the servers that it has routes to. */
  readonly peers: readonly string[];
}

/** Call it before connecting, so that a node which could never verify does not wait for NATS. */
export function checkSyncSettings({ monitorUrls, verifySync }: SyncSettings): void {
  if (!verifySync || monitorUrls.length > 0) return;
  throw new MeshError(
    'INVALID_CONFIG',
    `a node must see that NATS syncs each write: give every nats-server "sync_interval: always" and a monitoring port, and list those in storage.nats.monitorUrls (ACTORMESH_STORAGE_NATS_MONITOR_URLS=http://a:8222,http://b:8222,http://c:8222); or ${OPT_OUT}`,
  );
}

/**
 * Resolves once every server that answers syncs each write, and those are a majority of the
 * cluster that `nats` is connected to. It keeps asking while the servers may be starting too.
 */
export async function verifySync(
  settings: SyncSettings,
  nats: { readonly serverId: string },
  logger: Logger,
  deadlineMs: number,
): Promise<void> {
  if (!settings.verifySync) {
    logger.warn({}, 'storage.nats.verifySync is off: NATS may confirm writes that are on no disk');
    return;
  }
  // A server's `https_port` has the certificate of its client port.
  const tls = await readTlsFiles(settings.tls);
  for (let tries = 1; ; tries++) {
    const answers = await Promise.all(settings.monitorUrls.map((url) => ask(url, tls)));
    const reports = answers.filter((answer) => typeof answer !== 'string');
    checkAllSync(reports);

    // Clusters may have the same name, but a server's id is random.
    const isMember = ({ id, peers }: ServerReport) => [id, ...peers].includes(nats.serverId);
    const members = reports.filter(isMember);
    const verified = new Set(members.map(({ id }) => id)).size;
    const size = Math.max(1, ...members.map(({ clusterSize }) => clusterSize));
    const problems = answers.flatMap((answer) => {
      if (typeof answer === 'string') return [answer];
      return isMember(answer) ? [] : [`${answer.url} is not of the cluster that this node uses`];
    });
    if (verified > size / 2) {
      if (verified < size)
        logger.warn({ verified, size, problems }, 'not every NATS server was seen to sync');
      return;
    }
    if (clock.now() >= deadlineMs) {
      const seen = verified === 0 ? 'no NATS server' : `only ${verified} of ${size} NATS servers`;
      const causes = problems.length > 0 ? ` (${problems.join('; ')})` : '';
      throw new MeshError(
        'CANNOT_JOIN',
        `${seen} could be seen to sync each write, and a majority must${causes}; list each server's own monitoring port in storage.nats.monitorUrls, or ${OPT_OUT}`,
      );
    }
    if (tries === 1) logger.info({ problems }, "waiting for NATS's monitoring ports");
    await sleep(clock, RETRY_MS);
  }
}

function checkAllSync(reports: readonly ServerReport[]): void {
  const unsynced = reports.filter(({ syncsAlways }) => !syncsAlways);
  if (unsynced.length === 0) return;
  const names = unsynced.map(({ id, name, url }) => (name === id ? url : `${name} (${url})`));
  throw new MeshError(
    'CANNOT_JOIN',
    `NATS confirms writes before they are on disk at ${names.join(', ')}; put "sync_interval: always" in the jetstream block of its config and restart it, or ${OPT_OUT}`,
  );
}

/** Resolves to the report, or to why there is none. */
async function ask(address: string, tls: RequestOptions): Promise<ServerReport | string> {
  const base = new URL(address.endsWith('/') ? address : `${address}/`);
  // Without any password.
  const url = `${base.origin}${base.pathname.slice(0, -1)}`;
  try {
    const [jsz, routez] = await Promise.all([
      getJson(new URL('jsz', base), tls, jszSchema),
      getJson(new URL('routez', base), tls, routezSchema),
    ]);
    if (jsz.server_id !== routez.server_id) return `${url} leads to more than one server`;
    if (jsz.disabled) return `${url} has JetStream off`;
    return {
      url,
      id: jsz.server_id,
      name: routez.server_name,
      syncsAlways: jsz.config?.sync_always === true,
      clusterSize: jsz.meta_cluster?.cluster_size ?? 1,
      peers: routez.routes?.map(({ remote_id: id }) => id) ?? [],
    };
  } catch (error) {
    return `${url}: ${messageOf(error)}`;
  }
}

async function getJson<T>(url: URL, tls: RequestOptions, schema: z.ZodType<T>): Promise<T> {
  const get = url.protocol === 'https:' ? getSecure : getPlain;
  const options = { ...tls, agent: false, signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS) };
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    get(url, options, resolve).on('error', reject);
  });
  const { data } = schema.safeParse(await json(response).catch(() => undefined));
  if (data !== undefined) return data;
  throw new Error(`its answer (${response.statusCode ?? 0}) is not a NATS monitoring port's`);
}
