import type { Broker } from './broker.js';
import type { EventLog } from './event-log.js';
import type { Mailbox } from './mailbox.js';
import type { MetaStore } from './meta-store.js';
import type { StateStore } from './state-store.js';

export type * from './broker.js';
export type * from './event-log.js';
export type * from './mailbox.js';
export type * from './meta-store.js';
export type * from './state-store.js';

export type ActorBroker = Omit<Broker, 'close'>;

/** What actors may use. */
export interface ActorStorage {
  readonly meta: MetaStore;
  readonly state: StateStore;
  readonly log: EventLog;
  /** If there is one, new topics have their events there. */
  readonly broker?: ActorBroker;
}

export interface StorageCapabilities {
  /** Whether other nodes see the same meta store, state and logs. */
  readonly shared: boolean;
}

export interface Storage extends ActorStorage {
  readonly mailbox: Mailbox;
  readonly capabilities: StorageCapabilities;
  /** What is left on the disk that this node writes to. */
  freeBytes(): Promise<number>;
  close(): Promise<void>;
}
