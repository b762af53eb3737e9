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
