import { hostname } from 'node:os';
import { HeartbeatMembership } from '../actors/runtime/heartbeats.js';
import { TOPICS } from '../actors/topics/definitions.js';
import { systemClock as clock } from '../model/clock.js';
import { MeshError, messageOf } from '../model/errors.js';
import { LAYOUT_VERSION, openJetStreamStorage } from '../storage/jetstream/index.js';
import { defineFormat } from '../storage/ports/format.js';
import { updateMeta } from '../storage/ports/meta-update.js';
import { WIRE_VERSIONS } from '../transport/bus-links.js';
import { Nats } from '../transport/nats/connection.js';
import { checkSyncSettings, verifySync } from '../transport/nats/sync-check.js';
import { BACK_END_KEY } from './back-end.js';
import type { Foundation, Startup } from './foundation.js';
import { version } from './version.js';

/** What a node keeps about itself in its data folder. */
const homeFormat = defineFormat<{ nodeId: string }>("a node's identity", 1);

export async function joinCluster({
  settings,
  logger,
  boot,
  local,
  onStop,
  fail,
}: Startup): Promise<Foundation> {
  const { nats: natsSettings, data } = settings.storage;
  const { nodeId, workers, graceMs } = settings.runtime;
  checkSyncSettings(natsSettings);
  if ((await local.meta.list(TOPICS)).length > 0 || (await local.meta.get(BACK_END_KEY))) {
    throw new MeshError(
      'CANNOT_JOIN',
      `the data folder ${data} holds an embedded mesh, whose events a cluster would not serve; give this node another --data`,
    );
  }
  const home = await updateMeta(
    local.meta,
    'home',
    homeFormat,
    (stored) => stored ?? { nodeId: newNodeId() },
  );

  const deadlineMs = clock.now() + natsSettings.startTimeoutMs;
  const nats = await Nats.connect(natsSettings, logger, deadlineMs);
  onStop(() => nats.close());
  void nats.failed.then(fail);
  await verifySync(natsSettings, nats, logger, deadlineMs);
  const onFatal = (error: unknown) =>
    fail(error instanceof Error ? error : new Error(messageOf(error)));
  const storage = await openJetStreamStorage({
    ...natsSettings,
    nats,
    local,
    deadlineMs,
    onFatal,
  });
  onStop(() => storage.close());

  const formats = { wire: WIRE_VERSIONS, storage: [LAYOUT_VERSION] };
  const self = { id: nodeId ?? home.nodeId, boot, workers, version, formats };
  const membership = new HeartbeatMembership({ self, bus: nats, clock, logger, graceMs });
  onStop(() => membership.leave());
  // Each node would make a different token, so none does.
  return { storage, membership, bus: nats, adminToken: settings.security.gate.adminToken };
}

function newNodeId(): string {
  return `${hostname()
    .replace(/[^\w-].*/, '')
    .slice(0, 40)}-${clock.randomId().slice(0, 6)}`;
}
