import t from 'tap';
import { shardOf } from '../../../dist/src/actors/runtime/address.js';
import { onCrash } from '../../../dist/src/actors/runtime/supervision.js';
import { MeshError } from '../../../dist/src/model/errors.js';
import { actor, outcomeOf, startNode } from './support.js';

const { ask, gate, read, notesOf, logged, untilLogged, node } = await startNode(t);

const backoffsOf = (address) =>
  logged('an actor crashed', address).map(({ restartAfterMs }) => restartAfterMs);

async function crash(address, times) {
  for (let count = 0; count < times; count++) {
    await read(address);
    await outcomeOf(ask(address, 'note', 'throw'));
  }
}

t.test('crashes escalate, and back off further, only within the window', async (t) => {
  const policy = { restartsMax: 2, windowMs: 1000, backoffMs: 10, maxBackoffMs: 30 };
  t.has(onCrash(policy, [0, 400], 999), { escalate: true, restartAfterMs: 30 });
  t.has(onCrash(policy, [0, 400], 1000), { escalate: false, restartAfterMs: 20 });
});

t.test('a crash discards the whole turn, and blames the message that caused it', async (t) => {
  const [journal, neighbour] = [actor({ shard: 2 }), actor({ shard: 2 })];
  await ask(journal, 'note', 'kept');
  const [before, neighbourBefore] = [await read(journal), await read(neighbour)];
  const parked = outcomeOf(ask(journal, 'park'));
  const asked = ['a', 'throw', 'b'].map((text) => outcomeOf(ask(journal, 'note', text)));
  t.strictSame(await Promise.all(asked), ['UNAVAILABLE', 'INTERNAL', 'UNAVAILABLE']);
  t.equal(await parked, 'UNAVAILABLE');

  const after = await read(journal);
  t.strictSame(after.notes, ['kept']);
  t.not(after.life, before.life);
  t.equal(logged('disposed', journal).length, 1);
  t.match(logged('an actor crashed', journal)[0].cause, 'a bug in a handler');
  t.strictSame(await read(neighbour), neighbourBefore, 'its neighbour lives on');
});

t.test('a crash at the end of a turn is blamed on the messages of that turn', async (t) => {
  const journal = actor();
  const parked = outcomeOf(ask(journal, 'park'));
  await read(journal);
  t.equal(await outcomeOf(ask(journal, 'note', 'throw later')), 'INTERNAL');
  t.equal(await parked, 'UNAVAILABLE');
  t.strictSame(await notesOf(journal), []);
});

t.test('each restart waits twice as long as the last', async (t) => {
  const journal = actor();
  await crash(journal, 5);
  await read(journal);
  t.strictSame(backoffsOf(journal), [10, 20, 40, 80, 160]);
  const downMs = logged('started', journal)[5].atMs - logged('disposed', journal)[4].atMs;
  t.ok(downMs >= 150, `it was down for ${downMs} ms`);
});

t.test('an outage of storage neither escalates nor counts against the actor', async (t) => {
  const journal = actor();
  const { threadId } = await read(journal);
  for (let count = 0; count < 6; count++) {
    gate.failOnce(({ args }) => args[0].actor === journal, new MeshError('UNAVAILABLE', 'away'));
    t.equal(await outcomeOf(ask(journal, 'note', 'lost')), 'UNAVAILABLE');
  }
  await crash(journal, 1);
  t.equal((await read(journal)).threadId, threadId);
  t.equal(backoffsOf(journal).at(-1), 10);
});

t.test('an actor that keeps crashing costs its worker once, and no more', async (t) => {
  const [journal, neighbour] = [actor(), actor()];
  await ask(neighbour, 'note', 'kept');
  const first = await read(neighbour);
  await crash(journal, 6);
  await untilLogged('replacing a worker thread');
  const second = await read(neighbour);
  t.not(second.threadId, first.threadId);
  t.strictSame(second.notes, ['kept']);

  await crash(journal, 6);
  await read(journal);
  t.strictSame(await read(neighbour), second);
  t.equal(logged('replacing a worker thread').length, 1);
});

t.test("a dead worker's shards get a new epoch, and no others do", async (t) => {
  const [journal, far] = [actor({ worker: 1 }), actor({ worker: 0 })];
  await ask(journal, 'note', 'kept');
  const [before, farBefore] = [node.describe().shards, await read(far)];
  t.equal(await outcomeOf(ask(journal, 'note', 'exit')), 'WORKER_LOST');

  const after = await read(journal);
  t.strictSame([after.notes, after.epoch], [['kept'], before[shardOf(journal)].epoch + 1]);
  await Promise.all(before.map(({ shard }) => read(actor({ shard }))));
  t.strictSame(
    node.describe().shards,
    before.map((owner) => ({ ...owner, epoch: owner.epoch + (owner.worker === 1 ? 1 : 0) })),
  );
  t.strictSame(await read(far), farBefore);
});

t.test('a message that loops for ever costs its neighbours only a wait', async (t) => {
  const { ask, notesOf, logged } = await startNode(t, { stuckAfterMs: 1500 });
  const [journal, neighbour] = [actor({ shard: 4 }), actor({ shard: 4 })];
  await ask(journal, 'note', 'own');
  await ask(neighbour, 'note', 'kept');
  t.equal(await outcomeOf(ask(journal, 'note', 'loop')), 'WORKER_LOST');
  t.has(logged('replacing a worker thread')[0], { worker: 0, cause: 'it is stuck' });
  t.strictSame([await notesOf(journal), await notesOf(neighbour)], [['own'], ['kept']]);
});
