import t from 'tap';
import { ActorState } from '../../../dist/src/actors/runtime/actor-state.js';
import { Outbox } from '../../../dist/src/actors/runtime/mail.js';
import { MeshError } from '../../../dist/src/model/errors.js';
import { eventually } from '../../support/wait.js';
import { actor, outcomeOf, startNode } from '../runtime/support.js';

const SET_ASIDE = 'a message keeps failing; it waits for the next start';

const shared = await startNode(t);
const { ask, gate, logged } = shared;
t.afterEach(() => gate.release());

const texts = (count) => Array.from({ length: count }, (_, index) => `message ${index}`);
const away = () => new MeshError('UNAVAILABLE', 'the disk is away');

/** An actor's notes, once the last one is there and its mailbox is empty. */
async function notesThrough(last, address, { notesOf, storage } = shared) {
  await eventually(async () => (await notesOf(address)).includes(last), `the message ${last}`);
  await eventually(async () => !(await storage.mailbox.targets()).includes(address));
  return notesOf(address);
}

const mailAll = ({ node }, target, bodies) =>
  Promise.all(bodies.map((body) => node.mail(target, body)));

t.test("a node's messages arrive in order, once", async (t) => {
  const target = actor();
  const sent = texts(200);
  await mailAll(shared, target, sent);
  t.strictSame(await notesThrough(sent.at(-1), target), sent);
});

t.test("an actor's messages do too, over many turns and from a failing disk", async (t) => {
  const [sender, target] = [actor(), actor({ worker: 1 })];
  gate.failOnce(({ name }) => name === 'mailbox.post', away());
  gate.failOnce(({ name }) => name === 'mailbox.remove', away());
  const sent = texts(30);
  for (const text of sent) await ask(sender, 'send', { target, texts: [text] });
  t.strictSame(await notesThrough(sent.at(-1), target), sent);
});

t.test('a message from a turn that crashes is never sent', async (t) => {
  const [sender, target] = [actor(), actor()];
  const crashing = ask(sender, 'send', { target, texts: ['never'], thenNote: 'throw' });
  t.equal(await outcomeOf(crashing), 'INTERNAL');
  await ask(sender, 'send', { target, texts: ['marker'] });
  t.strictSame(await notesThrough('marker', target), ['marker']);
});

t.test('a sender that dies while posting posts again by itself, to no second effect', async (t) => {
  const [sender, target] = [actor({ worker: 1 }), actor()];
  gate.hold(({ name }) => name === 'mailbox.post');
  await ask(sender, 'send', { target, texts: ['a', 'b'] });
  t.equal(await outcomeOf(ask(sender, 'note', 'exit')), 'WORKER_LOST');
  await eventually(() => gate.held.length === 2, 'the second post');
  gate.release();
  await ask(sender, 'send', { target, texts: ['c'] });
  t.strictSame(await notesThrough('c', target), ['a', 'b', 'c']);
});

t.test('an actor that clears its state keeps the messages that it has not posted', async (t) => {
  const [sender, target] = [actor(), actor()];
  gate.hold(({ name }) => name === 'mailbox.post');
  await ask(sender, 'send', { target, texts: ['a'] });
  await ask(sender, 'clear');
  await ask(sender, 'send', { target, texts: ['b'] });
  gate.release();
  t.strictSame(await notesThrough('b', target), ['a', 'b']);
});

for (const poison of ['throw', 'throw later']) {
  t.test(`a message that says "${poison}" is set aside, at a cost of few crashes`, async (t) => {
    const target = actor();
    const sent = texts(20);
    await mailAll(shared, target, [...sent, poison, 'last']);
    await eventually(() => logged(SET_ASIDE).some((record) => record.target === target));
    t.strictSame(await notesThrough('last', target), [...sent, 'last']);
    t.equal(logged('an actor crashed', target).length, 5, 'one in company, and four alone');
  });
}

t.test('messages that were set aside are tried again at the next start', async (t) => {
  const first = await startNode(t);
  const target = actor();
  await first.storage.mailbox.post([{ target, bytes: Buffer.from('not a letter') }]);
  await mailAll(first, target, ['exit', 'last']);
  await first.untilLogged(SET_ASIDE, undefined, 2);
  t.strictSame(await notesThrough('last', target, first), ['last']);
  await first.stop();

  const second = await startNode(t, { data: first.data, isMended: true });
  t.strictSame(await notesThrough('exit', target, second), ['last', 'exit']);
  await eventually(async () => (await second.storage.mailbox.depth()) === 1);
  const kept = await second.storage.mailbox.peek('set-aside', Infinity);
  t.strictSame(
    kept.map(({ bytes }) => Buffer.from(bytes).toString()),
    ['not a letter'],
    'one that cannot be read is kept, and holds up no other',
  );
});

t.test('on shared storage, a message that kills its own sender stays with it', async (t) => {
  const first = await startNode(t, { shared: true });
  const [sender, target] = [actor(), actor()];
  await outcomeOf(first.ask(sender, 'send', { target, texts: ['first', 'exit', 'last'] }));
  await first.untilLogged(SET_ASIDE);
  await first.read(sender);
  await first.ask(sender, 'send', { target, texts: ['later'] });
  t.strictSame(await notesThrough('later', target, first), ['first', 'last', 'later']);
  t.equal(await first.storage.mailbox.depth(), 0);
  await first.stop();

  const second = await startNode(t, { data: first.data, shared: true, isMended: true });
  t.strictSame(await notesThrough('exit', target, second), ['first', 'last', 'later', 'exit']);
});

t.test('an outbox is full with 16 MiB set aside, and keeps them all', async (t) => {
  const state = new ActorState([]);
  const outbox = new Outbox(state);
  let count = 0;
  while (!outbox.isFull && count < 100) {
    outbox.add('target', Buffer.alloc(1024 * 1024), () => 'sender');
    outbox.settle(outbox.unsent(), new Set([++count]));
  }
  t.equal(count, 16);
  t.equal(new Outbox(state).unsent().length, 16);
});
