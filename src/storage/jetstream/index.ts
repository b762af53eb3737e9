import type { Nats } from '../../transport/nats/connection.js';
import type { Storage } from '../ports/index.js';
import { Chains } from './chains.js';
import { jetStreamEventLog } from './event-log.js';
import { type LayoutSettings, openLayout } from './layout.js';
import { JetStreamMetaStore } from './meta-store.js';
import { jetStreamStateStore } from './state-store.js';

export { LAYOUT_VERSION } from './layout.js';

interface JetStreamOptions extends LayoutSettings {
  readonly nats: Nats;
  /** Gives the mailbox, which stays on this node's disk. Whoever opened it closes it. */
  readonly local: Pick<Storage, 'mailbox' | 'freeBytes'>;
  /** Until when to wait for JetStream, which may be starting too. */
  readonly deadlineMs: number;
  /** Hears of lost writes, or of a definition that cannot be read. The node must not go on. */
  readonly onFatal: (error: unknown) => void;
}

export async function openJetStreamStorage(options: JetStreamOptions): Promise<Storage> {
  const { nats, local, deadlineMs, onFatal } = options;
  const layout = await openLayout(nats, options, deadlineMs, onFatal);
  const meta = await JetStreamMetaStore.load(nats, layout.meta, deadlineMs, onFatal);
  const chains = new Chains(layout);
  return {
    meta,
    state: jetStreamStateStore(chains),
    log: jetStreamEventLog(chains),
    mailbox: local.mailbox,
    capabilities: { shared: true },
    freeBytes: () => local.freeBytes(),
    close() {
      meta.close();
      chains.close();
      return Promise.resolve();
    },
  };
}
