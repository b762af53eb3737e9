import type { Test } from 'tap';
import type { Broker, Storage } from '../../dist/src/index.js';

/** Opens storage for one test. `reopen` closes it and opens the same data again. */
export type Open<Ports extends keyof Storage> = (t: Test) => Promise<{
  storage: Pick<Storage, Ports>;
  reopen: () => Promise<Pick<Storage, Ports>>;
}>;

export function metaStoreContract(t: Test, open: Open<'meta'>): void;
export function stateStoreContract(t: Test, open: Open<'state'>): void;
export function eventLogContract(t: Test, open: Open<'log' | 'state'>): void;
export function mailboxContract(t: Test, open: Open<'mailbox'>): void;
/** Each call of `open` gives one more client of the same mesh. */
export function brokerContract(t: Test, open: (t: Test) => Promise<Broker>): void;

export interface Item {
  n: number;
  text: string;
}

export interface Outage {
  /** Takes the other system away, so that the connector's runs fail. */
  begin(): unknown;
  end(): unknown;
}

interface SubjectSide {
  config: Record<string, unknown>;
  /** In place of the subject's. */
  outage?: Outage;
  /** A setting that holds a password. `wrong` makes its value around a wrong one, as for a URL. */
  secret?: { setting: string; wrong?: (secret: string) => string };
}

export interface ConnectorSubject {
  className: string;
  /** For the tests' titles. */
  name?: string;
  outage?: Outage;
  source?: (
    t: Test,
    rig: ConnectorRig,
  ) => MaybePromise<
    SubjectSide & {
      /** Puts items into the other system. It is called again if it throws. */
      put(items: Item[]): unknown;
      /** By default, the event's data. Undefined for an event that is no item. */
      itemOf?(event: Record<string, unknown>): Item | undefined;
    }
  >;
  sink?: (
    t: Test,
    rig: ConnectorRig,
  ) => MaybePromise<
    SubjectSide & {
      /** All the items that the other system has, repeated or not. */
      read(): MaybePromise<Item[]>;
      /** The fields of an item's event. By default the item is its data. */
      eventOf?(item: Item): Record<string, unknown>;
      /** The fields of an event that the sink will never take. */
      refused?: Record<string, unknown>;
    }
  >;
}

type MaybePromise<T> = T | Promise<T>;

export interface ConnectorRig {
  /** Workers run in it. */
  readonly folder: string;
  /** The mesh. */
  readonly url: string;
  /** Resolves to a list that grows with the topic's events. */
  observe(topic: string): Promise<Record<string, unknown>[]>;
}

export function connectorContract(t: Test, subject: ConnectorSubject): void;
