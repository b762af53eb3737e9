import t from 'tap';
import { openLmdbStorage } from '../../../dist/src/storage/lmdb/index.js';
import { eventLogContract } from '../../contracts/event-log.js';
import { mailboxContract } from '../../contracts/mailbox.js';
import { metaStoreContract } from '../../contracts/meta-store.js';
import { stateStoreContract } from '../../contracts/state-store.js';
import { scratchFolder } from '../../support/folders.js';

async function open(t) {
  const folder = scratchFolder();
  let storage = await openLmdbStorage(folder);
  t.teardown(() => storage.close());
  const reopen = async () => {
    await storage.close();
    return (storage = await openLmdbStorage(folder));
  };
  return { storage, reopen };
}

t.test('MetaStore', async (t) => metaStoreContract(t, open));
t.test('StateStore', async (t) => stateStoreContract(t, open));
t.test('EventLog', async (t) => eventLogContract(t, open));
t.test('Mailbox', async (t) => mailboxContract(t, open));
