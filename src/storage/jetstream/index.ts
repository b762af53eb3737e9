import type { Nats } from '../../transport/nats/connection.js';
import type { Storage } from '../ports/index.js';
import { Chains } from './chains.js';
import { jetStreamEventLog } from './event-log.js';
import { type LayoutSettings, openLayout } from './layout.js';
import { JetStreamMetaStore } from './meta-store.js';
import { jetStreamStateStore } from './state-store.js';
import { persist } from './stream.js';

export { LAYOUT_VERSION } from './layout.js';

export interface JetStreamOptions extends LayoutSettings {
  readonly nats: Nats;
  /** Gives the mailbox, which stays on this node's disk. Whoever opened it closes it. */
  readonly local: Pick<Storage, 'mailbox' | 'freeBytes'>;
  /** Until when to wait for JetStream, which may be starting too. */
  readonly deadlineMs: number;
  /** Hears of a definition that this release cannot read, after which it must not go on. */
  readonly onUnreadable: (error: unknown) => void;
}

export async function openJetStreamStorage(options: JetStreamOptions): Promise<Storage> {
  const { nats, local, deadlineMs, onUnreadable } = options;
  const layout = await openLayout(nats, options, deadlineMs);
  const meta = new JetStreamMetaStore(nats, layout.meta, onUnreadable);
  const chains = new Chains(layout);
  const close = () => {
    meta.close();
    chains.close();
    return Promise.resolve();
  };
  await persist(() => meta.sync(), deadlineMs).catch(async (error: unknown) => {
    await close();
    throw error;
  });
  return {
    meta,
    state: jetStreamStateStore(chains),
    log: jetStreamEventLog(chains),
    mailbox: local.mailbox,
    capabilities: { shared: true },
    freeBytes: () => local.freeBytes(),
    close,
  };
}
