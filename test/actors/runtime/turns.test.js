import t from 'tap';
import { MeshError } from '../../../dist/src/model/errors.js';
import { eventually } from '../../support/wait.js';
import { actor, outcomeOf, startNode } from './support.js';

const { ask, gate, read, notesOf, storage, node } = await startNode(t);
t.afterEach(() => gate.release());

const isWriteOf = (address) => (call) =>
  call.name === 'state.write' && call.args[0].actor === address;

/** Begins a turn with `begin`, and resolves once its commit is being held back. */
async function holdTurn(address, begin) {
  gate.hold(isWriteOf(address));
  const begun = begin();
  await eventually(() => gate.held.length > 0, 'the commit');
  return { begun };
}

/** A worker's answers come in order, so after this any that it had given have arrived. */
const roundTrip = () => read(actor());

t.test('messages that arrive during a commit make up one turn, in order', async (t) => {
  const journal = actor();
  const { begun } = await holdTurn(journal, () => ask(journal, 'note', 'first'));
  const texts = Array.from({ length: 20 }, (_, index) => `note ${index}`);
  const later = [];
  for (const text of texts) {
    later.push(ask(journal, 'note', text));
    await roundTrip();
  }
  gate.release();
  t.equal(await begun, 1);
  t.strictSame(new Set(await Promise.all(later)), new Set([2]));
  t.strictSame(await notesOf(journal), ['first', ...texts]);
});

t.test('no answer, parked answer or refusal leaves before the commit', async (t) => {
  const journal = actor();
  const settled = [];
  const track = (name, body) => outcomeOf(ask(journal, name, body)).then(() => settled.push(name));
  const parked = track('park');
  await read(journal);
  const { begun } = await holdTurn(journal, () =>
    Promise.all([track('note', 'a'), track('refuse'), track('read'), track('unpark', 'b'), parked]),
  );
  await roundTrip();
  t.strictSame(settled, []);
  gate.release();
  await begun;
  t.strictSame(settled.toSorted(), ['note', 'park', 'read', 'refuse', 'unpark']);
});

t.test('a parked answer that is given during a commit waits for the next one', async (t) => {
  const journal = actor();
  const settled = [];
  const parked = ask(journal, 'park').finally(() => settled.push('park'));
  const { begun } = await holdTurn(journal, () =>
    Promise.all([ask(journal, 'note', 'early'), ask(journal, 'unparkAfterTurn', 'late')]),
  );
  await roundTrip();
  gate.release();
  gate.hold(isWriteOf(journal));
  await begun;
  await eventually(() => gate.held.length > 0, 'the next commit');
  await roundTrip();
  t.strictSame(settled, []);
  gate.release();
  t.equal(await parked, 'late');
});

t.test('a refusal fails only its own message', async (t) => {
  const journal = actor();
  const { life } = await read(journal);
  const asked = [ask(journal, 'note', 'a'), ask(journal, 'refuse'), ask(journal, 'note', 'b')];
  const outcomes = await Promise.all(asked.map(outcomeOf));
  t.strictSame(outcomes, ['answered', 'TOPIC_CONFLICT', 'answered']);
  t.has(await read(journal), { notes: ['a', 'b'], life });
});

t.test('a commit that fails confirms nothing, and leaves nothing in memory', async (t) => {
  const journal = actor();
  await ask(journal, 'note', 'kept');
  gate.failOnce(isWriteOf(journal), new MeshError('UNAVAILABLE', 'the disk is away'));
  await t.rejects(ask(journal, 'note', 'lost'), {
    code: 'UNAVAILABLE',
    message: 'the disk is away',
  });
  t.strictSame(await notesOf(journal), ['kept']);
});

t.test('an owner that storage has deposed confirms nothing, and takes a new epoch', async (t) => {
  const journal = actor();
  await ask(journal, 'note', 'kept');
  const { epoch } = await read(journal);
  await storage.state.claim({ actor: journal, shard: 0, epoch: epoch + 1 });
  t.equal(await outcomeOf(ask(journal, 'note', 'deposed')), 'UNAVAILABLE');
  const after = await read(journal);
  t.strictSame([after.notes, after.epoch], [['kept'], epoch + 1]);
});

t.test("an actor's queue is bounded, and its overload spares the others", async (t) => {
  const journal = actor();
  await holdTurn(journal, () => ask(journal, 'note', 'first'));
  const queued = Array.from({ length: 10_000 }, () => outcomeOf(ask(journal, 'read')));
  t.equal(await outcomeOf(ask(journal, 'note', 'too many')), 'OVERLOADED');
  t.equal(await outcomeOf(ask(actor(), 'note', 'elsewhere')), 'answered');
  gate.release();
  t.strictSame(new Set(await Promise.all(queued)), new Set(['answered']));
  t.strictSame(await notesOf(journal), ['first']);
});

t.test('a stop lets actors finish the messages that they have', async (t) => {
  const journal = actor();
  const { begun } = await holdTurn(journal, () => ask(journal, 'note', 'first'));
  const queued = ask(journal, 'note', 'second');
  await roundTrip();
  const stopped = node.stop();
  gate.release();
  t.strictSame(await Promise.all([begun, queued]), [1, 2]);
  await stopped;
});
