import t from 'tap';
import { ActorState } from '../../../../dist/src/actors/runtime/actor-state.js';
import { acceptMessages } from '../../../../dist/src/actors/runtime/mail.js';
import { EventCache } from '../../../../dist/src/actors/topics/log/event-cache.js';
import { openLog } from '../../../../dist/src/actors/topics/log/open-log.js';
import { systemClock } from '../../../../dist/src/lib/clock.js';
import { parseEvent, UNLIMITED } from '../../../../dist/src/model/event/index.js';
import { DEFAULT_LIMITS } from '../../../../dist/src/model/limits.js';
import { memoryStorage } from '../../../simulation/world/memory-storage.js';
import { event } from '../../../support/api.js';
import { memoryBroker } from '../../../support/memory-broker.js';

const plain = parseEvent(Buffer.from(JSON.stringify(event('same'))), UNLIMITED);
const noRetry = { ...plain, isNoRetry: true };
const fence = { actor: 'partition/default/p', shard: 0, epoch: 1 };

for (const broker of [undefined, memoryBroker()]) {
  const place = broker ? "a broker's log" : "an actor's log";
  t.test(`${place} takes equal events that are no retries, each once`, async (t) => {
    const storage = { ...memoryStorage(), broker };
    const topic = { inBroker: await broker?.openTopic('default', 'topic', 1) };

    /** One turn of a new owner. Resolves to the number of events in the log. */
    async function mail(sequence, body, { commits = true } = {}) {
      const state = new ActorState((await storage.state.claim(fence)).entries);
      const context = {
        ...{ storage, state, fence, clock: systemClock, processId: 'process' },
        ...{ charge() {}, announce() {}, proveOwnership() {} },
        writeAhead: (puts) => storage.state.write(fence, { puts, deletes: [] }),
        acceptMessages: (messages) => acceptMessages(state, messages),
      };
      const deps = {
        catalog: { topicByIncarnation: () => topic },
        limits: DEFAULT_LIMITS,
        cache: new EventCache(),
        windowMemory: { bytes: 0 },
      };
      const log = await openLog(context, deps, topic, 0);
      await log.appendMail([{ sender: 'sender', sequence, body }]);
      const commit =
        (await log.seal()) ?? ((change) => change && storage.state.write(fence, change));
      if (commits) await commit(state.takeChange());
      return broker ? broker.topics.get('topic').logs[0].records.length : log.extent.endOffset;
    }

    t.equal(await mail(1, [plain, plain]), 1);
    t.equal(await mail(2, [noRetry, noRetry]), 3);
    t.equal(await mail(2, [noRetry, noRetry]), 3, 'the same message again');
    await mail(3, [noRetry], { commits: false });
    t.equal(await mail(3, [noRetry]), 4, 'after a crash');
  });
}
