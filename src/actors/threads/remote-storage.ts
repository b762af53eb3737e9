import type {
  ActorBroker,
  ActorStorage,
  BrokerCapabilities,
  EventLog,
  MetaChange,
  MetaStore,
  StateStore,
} from '../../storage/ports/index.js';
import type { Peer } from '../../transport/peer.js';

// Back ends live on the main thread, which is never killed. Workers reach them through this.

type Prefixed<Port, Prefix extends string> = {
  [Method in keyof Port & string as `${Prefix}.${Method}`]: Port[Method];
};

export interface StorageService
  extends
    Prefixed<Omit<MetaStore, 'watch'>, 'meta'>,
    Prefixed<StateStore, 'state'>,
    Prefixed<EventLog, 'log'>,
    Prefixed<Omit<ActorBroker, 'capabilities'>, 'broker'> {
  'meta.watch'(watchId: number, prefix: string): Promise<void>;
  'meta.unwatch'(watchId: number): void;
}

/** The main thread's half. `close` ends the watches of a worker that is gone. */
export function serveStorage(
  storage: ActorStorage,
  metaChanged: (watchId: number, change: MetaChange) => void,
): { service: StorageService; close: () => void } {
  const { meta, state, log } = storage;
  // A worker calls it only if it was told that there is one.
  const broker = storage.broker as ActorBroker;
  const watches = new Map<number, () => void>();
  let closed = false;
  const service: StorageService = {
    'meta.get': (...args) => meta.get(...args),
    'meta.compareAndSet': (...args) => meta.compareAndSet(...args),
    'meta.list': (...args) => meta.list(...args),
    'meta.sync': () => meta.sync(),
    async 'meta.watch'(watchId, prefix) {
      const stop = await meta.watch(prefix, (change) => metaChanged(watchId, change));
      if (closed) stop();
      else watches.set(watchId, stop);
    },
    'meta.unwatch'(watchId) {
      watches.get(watchId)?.();
      watches.delete(watchId);
    },
    'state.claim': (...args) => state.claim(...args),
    'state.write': (...args) => state.write(...args),
    'state.forget': (...args) => state.forget(...args),
    'state.wakes': (...args) => state.wakes(...args),
    'log.claim': (...args) => log.claim(...args),
    'log.append': (...args) => log.append(...args),
    'log.read': (...args) => log.read(...args),
    'log.seek': (...args) => log.seek(...args),
    'log.trim': (...args) => log.trim(...args),
    'log.destroy': (...args) => log.destroy(...args),
    'broker.openTopic': (...args) => broker.openTopic(...args),
    'broker.deleteTopic': (...args) => broker.deleteTopic(...args),
    'broker.claim': (...args) => broker.claim(...args),
    'broker.append': (...args) => broker.append(...args),
    'broker.extent': (...args) => broker.extent(...args),
    'broker.watch': (...args) => broker.watch(...args),
    'broker.read': (...args) => broker.read(...args),
    'broker.seek': (...args) => broker.seek(...args),
    'broker.trim': (...args) => broker.trim(...args),
  };
  const close = () => {
    closed = true;
    for (const stop of watches.values()) stop();
  };
  return { service, close };
}

/** The worker's half. `metaChanged` must be given the changes that the other half reports. */
export function remoteStorage(
  node: Pick<Peer<StorageService>, 'call' | 'tell'>,
  capabilities: BrokerCapabilities | undefined,
): {
  storage: ActorStorage;
  metaChanged: (watchId: number, change: MetaChange) => void;
} {
  const watchers = new Map<number, (change: MetaChange) => void>();
  let lastWatchId = 0;
  const storage: ActorStorage = {
    meta: {
      get: (...args) => node.call('meta.get', ...args),
      compareAndSet: (...args) => node.call('meta.compareAndSet', ...args),
      list: (...args) => node.call('meta.list', ...args),
      sync: () => node.call('meta.sync'),
      async watch(prefix, onChange) {
        const watchId = ++lastWatchId;
        watchers.set(watchId, onChange);
        await node.call('meta.watch', watchId, prefix).catch((error: unknown) => {
          watchers.delete(watchId);
          throw error;
        });
        return () => {
          watchers.delete(watchId);
          node.tell('meta.unwatch', watchId);
        };
      },
    },
    state: {
      claim: (...args) => node.call('state.claim', ...args),
      write: (...args) => node.call('state.write', ...args),
      forget: (...args) => node.call('state.forget', ...args),
      wakes: (...args) => node.call('state.wakes', ...args),
    },
    log: {
      claim: (...args) => node.call('log.claim', ...args),
      append: (...args) => node.call('log.append', ...args),
      read: (...args) => node.call('log.read', ...args),
      seek: (...args) => node.call('log.seek', ...args),
      trim: (...args) => node.call('log.trim', ...args),
      destroy: (...args) => node.call('log.destroy', ...args),
    },
    broker: capabilities && {
      capabilities,
      openTopic: (...args) => node.call('broker.openTopic', ...args),
      deleteTopic: (...args) => node.call('broker.deleteTopic', ...args),
      claim: (...args) => node.call('broker.claim', ...args),
      append: (...args) => node.call('broker.append', ...args),
      extent: (...args) => node.call('broker.extent', ...args),
      watch: (...args) => node.call('broker.watch', ...args),
      read: (...args) => node.call('broker.read', ...args),
      seek: (...args) => node.call('broker.seek', ...args),
      trim: (...args) => node.call('broker.trim', ...args),
    },
  };
  return { storage, metaChanged: (watchId, change) => watchers.get(watchId)?.(change) };
}
