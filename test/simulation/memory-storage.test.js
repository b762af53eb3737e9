import t from 'tap';
import { eventLogContract } from '../contracts/event-log.js';
import { mailboxContract } from '../contracts/mailbox.js';
import { metaStoreContract } from '../contracts/meta-store.js';
import { stateStoreContract } from '../contracts/state-store.js';
import { MemoryMailbox, memoryStorage } from './world/memory-storage.js';

/** It stands for servers and disks, which outlive the simulated process that opens them. */
async function open() {
  const storage = { ...memoryStorage(), mailbox: new MemoryMailbox() };
  return { storage, reopen: async () => storage };
}

t.test('MetaStore', async (t) => metaStoreContract(t, open));
t.test('StateStore', async (t) => stateStoreContract(t, open));
t.test('EventLog', async (t) => eventLogContract(t, open));
t.test('Mailbox', async (t) => mailboxContract(t, open));
