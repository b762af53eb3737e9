import t from 'tap';
import { shardOf } from '../../../dist/src/actors/runtime/address.js';
import { systemClock as clock } from '../../../dist/src/lib/clock.js';
import { eventually } from '../../support/wait.js';
import { actor, outcomeOf, startNode } from './support.js';

const DAY_MS = 86_400_000;
const { ask, gate, read, storage, logged, untilLogged } = await startNode(t);

async function wakeOf(address) {
  const wakes = await storage.state.wakes(shardOf(address), 1000);
  return wakes.find((wake) => wake.actor === address)?.atMs;
}

t.test('an idle actor is passivated, and comes back with its state', async (t) => {
  const journal = actor({ kind: 'brief' });
  await ask(journal, 'note', 'kept');
  await untilLogged('disposed', journal);
  t.strictSame((await read(journal)).notes, ['kept']);
  t.equal(logged('started', journal).length, 2);
});

t.test('an actor that owes an answer stays', async (t) => {
  const [journal, marker] = [actor({ kind: 'brief' }), actor({ kind: 'brief' })];
  const parked = ask(journal, 'park');
  await read(journal);
  await read(marker);
  await untilLogged('disposed', marker);
  t.strictSame(logged('disposed', journal), []);
  await ask(journal, 'unpark', 'at last');
  t.equal(await parked, 'at last');
});

t.test('an actor without state leaves no trace', async (t) => {
  const journal = actor({ kind: 'brief' });
  await read(journal);
  await untilLogged('disposed', journal);
  const stored = await storage.state.claim({ actor: journal, shard: shardOf(journal), epoch: 0 });
  t.strictSame(stored, { entries: [], wakeAtMs: Infinity }, 'not even its epoch');
});

t.test('a message that arrives during passivation starts the actor again', async (t) => {
  const journal = actor({ kind: 'brief' });
  gate.hold(({ name, args }) => name === 'state.forget' && args[0].actor === journal);
  await read(journal);
  await eventually(() => gate.held.length > 0, 'the passivation');
  const noted = ask(journal, 'note', 'late');
  await read(actor());
  gate.release();
  await noted;
  t.strictSame((await read(journal)).notes, ['late']);
});

t.test('a wake is stored with the turn that asks for it, and gone once it is served', async (t) => {
  const journal = actor({ kind: 'brief' });
  const farMs = clock.now() + DAY_MS;
  await ask(journal, 'remind', farMs);
  t.ok(Math.abs((await wakeOf(journal)) - farMs) < 1000);

  const soonMs = clock.now() + 500;
  await ask(journal, 'remind', soonMs);
  await untilLogged('reminded', journal);
  t.ok(logged('reminded', journal)[0].atMs >= soonMs);
  await eventually(async () => (await wakeOf(journal)) === undefined, 'the entry to go');
  t.equal(logged('reminded', journal).length, 1);
});

for (const fault of ['throw', 'exit']) {
  t.test(`a wake outlives its actor's ${fault}`, async (t) => {
    const journal = actor();
    await ask(journal, 'remind', clock.now() + 500);
    t.not(await outcomeOf(ask(journal, 'note', fault)), 'answered');
    await untilLogged('reminded', journal);
  });
}

t.test(
  'after a restart, due actors wake without a message, and none that is due tomorrow',
  async (t) => {
    const first = await startNode(t);
    // More than a page of one shard's index, behind an actor of a kind that this version lacks.
    const due = Array.from({ length: 40 }, () => actor({ shard: 6 }));
    const [later, unknown] = [actor({ shard: 6 }), actor({ kind: 'future', shard: 6 })];
    const fence = { actor: unknown, shard: 6, epoch: 1 };
    await first.storage.state.claim(fence);
    await first.storage.state.write(fence, { puts: [], deletes: [], wakeAtMs: 0 });
    await first.ask(later, 'remind', clock.now() + DAY_MS);
    const atMs = clock.now() + 1000;
    await Promise.all(due.map((journal) => first.ask(journal, 'remind', atMs)));
    await first.stop();

    const second = await startNode(t, { data: first.data });
    const reminded = () =>
      new Set([first, second].flatMap((run) => run.logged('reminded')).map((log) => log.actor));
    await eventually(() => reminded().size >= due.length, 'every reminder');
    t.strictSame([...reminded()].sort(), due.toSorted());
    t.strictSame(second.logged('started', later), []);
  },
);

t.test('an entry that a deposed owner adds late is found by a later scan', async (t) => {
  const { storage, read, untilLogged } = await startNode(t, { timerMsMax: 300 });
  await read(actor({ shard: 8 }));
  const fence = { actor: actor({ shard: 8 }), shard: 8, epoch: 0 };
  await storage.state.claim(fence);
  await storage.state.write(fence, { puts: [], deletes: [], wakeAtMs: 0 });
  await untilLogged('started', fence.actor);
});

t.test('entries that are due are found behind more than a page of near ones', async (t) => {
  const { ask, storage, logged, untilLogged } = await startNode(t, { timerMsMax: 300 });
  const waiting = Array.from({ length: 20 }, () => actor({ kind: 'brief', shard: 8 }));
  await Promise.all(waiting.map((one) => ask(one, 'remind', clock.now() + 300_000)));
  await Promise.all(waiting.map((one) => untilLogged('disposed', one)));
  const [{ atMs: near }] = await storage.state.wakes(8, 1);
  // The near entry of an owner whose clock was far ahead, and a time of day that has passed.
  for (const wakeAtMs of [near + DAY_MS, Date.now() - 1]) {
    const fence = { actor: actor({ shard: 8 }), shard: 8, epoch: 0 };
    await storage.state.claim(fence);
    await storage.state.write(fence, { puts: [], deletes: [], wakeAtMs });
    await untilLogged('started', fence.actor);
  }
  t.equal(waiting.flatMap((one) => logged('started', one)).length, waiting.length);
});
