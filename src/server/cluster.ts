import { hostname } from 'node:os';
import { checkNoOtherRelease, HeartbeatMembership } from '../actors/cluster/heartbeats.js';
import { TOPICS } from '../actors/topics/definitions.js';
import { systemClock as clock } from '../lib/clock.js';
import { messageOf } from '../lib/errors.js';
import { MeshError } from '../model/errors.js';
import { LAYOUT_VERSION, openJetStreamStorage } from '../storage/jetstream/index.js';
import type { BeforeUpgrade } from '../storage/lmdb/environment.js';
import { defineFormat } from '../storage/ports/format.js';
import type { Storage } from '../storage/ports/index.js';
import { updateMeta } from '../storage/ports/meta-update.js';
import { WIRE_VERSION } from '../transport/bus-links.js';
import { Nats } from '../transport/nats/connection.js';
import { checkSyncSettings, verifySync } from '../transport/nats/sync-check.js';
import { BACK_END_KEY } from './back-end.js';
import type { Deployment, Startup } from './deployment.js';
import { version } from './version.js';

/** What a node keeps about itself in its data folder. */
const identityFormat = defineFormat<{ nodeId: string }>("a node's identity", 1);

const formats = { wire: [WIRE_VERSION], storage: [LAYOUT_VERSION] };

/** Neither the data folder nor the streams are upgraded while a node of an earlier release runs. */
export async function joinCluster(
  { settings, logger, processId, onStop, fail }: Startup,
  openLocal: (beforeUpgrade: BeforeUpgrade) => Promise<Storage>,
): Promise<Deployment> {
  const { nats: natsSettings, data } = settings.storage;
  const { nodeId, workers, graceMs } = settings.runtime;
  checkSyncSettings(natsSettings);
  const deadlineMs = clock.now() + natsSettings.startTimeoutMs;
  const connect = once(async () => {
    const nats = await Nats.connect(natsSettings, logger, deadlineMs);
    onStop(() => nats.close());
    void nats.failed.then(fail);
    await verifySync(natsSettings, nats, logger, deadlineMs);
    return nats;
  });
  const beforeUpgrade = once(async () => {
    await checkNoOtherRelease(formats, { bus: await connect(), clock, graceMs });
    logger.info({}, 'upgrading the data of an earlier release');
  });

  const local = await openLocal(async ({ metaKeys }) => {
    checkNotEmbedded(data, metaKeys());
    await beforeUpgrade();
  });
  const entries = await local.meta.list('');
  checkNotEmbedded(
    data,
    entries.map(({ key }) => key),
  );
  const home = await updateMeta(
    local.meta,
    'home',
    identityFormat,
    (stored) => stored ?? { nodeId: newNodeId() },
  );

  const nats = await connect();
  const onFatal = (error: unknown) =>
    fail(error instanceof Error ? error : new Error(messageOf(error)));
  const storage = await openJetStreamStorage({
    ...natsSettings,
    nats,
    local,
    deadlineMs,
    onFatal,
    beforeUpgrade,
  });
  onStop(() => storage.close());

  const self = { id: nodeId ?? home.nodeId, processId, workers, version, formats };
  const membership = new HeartbeatMembership({ self, bus: nats, clock, logger, graceMs });
  onStop(() => membership.leave());
  // Each node would make a different admin token, so none does.
  return { storage, membership, bus: nats };
}

function checkNotEmbedded(data: string, metaKeys: readonly string[]): void {
  if (!metaKeys.some((key) => key.startsWith(TOPICS) || key === BACK_END_KEY)) return;
  throw new MeshError(
    'CANNOT_JOIN',
    `the data folder ${data} holds an embedded mesh, whose events a cluster would not serve; give this node another --data`,
  );
}

function once<T>(run: () => Promise<T>): () => Promise<T> {
  let result: Promise<T> | undefined;
  return () => (result ??= run());
}

function newNodeId(): string {
  return `${hostname()
    .replace(/[^\w-].*/, '')
    .slice(0, 40)}-${clock.randomId().slice(0, 6)}`;
}
