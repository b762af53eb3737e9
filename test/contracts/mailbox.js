import { AWKWARD_NAMES, bytes, digest, freshName, largeValue, text } from './support.js';

const posts = (target, ...texts) => texts.map((each) => ({ target, bytes: bytes(each) }));

async function waiting(mailbox, target, maxBytes = Infinity) {
  return (await mailbox.peek(target, maxBytes)).map((entry) => text(entry.bytes));
}

async function targetsUnder(mailbox, root) {
  return (await mailbox.targets()).filter((target) => target.startsWith(root)).sort();
}

/** What every Mailbox must do. `await open(t)` gives `{storage, reopen}`. */
export function mailboxContract(t, open) {
  t.test('entries wait in the order of the calls, even when those overlap', async (t) => {
    const { mailbox } = (await open(t)).storage;
    const target = freshName();
    const batches = Array.from({ length: 50 }, (_, index) => [`${index}a`, `${index}b`]);
    await Promise.all(batches.map((batch) => mailbox.post(posts(target, ...batch))));
    t.strictSame(await waiting(mailbox, target), batches.flat());
    const entries = await mailbox.peek(target, Infinity);
    t.ok(entries.slice(1).every(({ position }, index) => position > entries[index].position));
  });

  t.test('a peek stops at the entry that reaches its limit, and removes nothing', async (t) => {
    const { mailbox } = (await open(t)).storage;
    const target = freshName();
    t.strictSame(await waiting(mailbox, target), []);
    await mailbox.post(posts(target, 'aaa', 'bbb', 'ccc'));
    t.strictSame(await waiting(mailbox, target, 1), ['aaa']);
    t.strictSame(await waiting(mailbox, target, 6), ['aaa', 'bbb']);
    t.strictSame(await waiting(mailbox, target, 7), ['aaa', 'bbb', 'ccc']);
  });

  t.test(
    "a removal takes one target's entries up to a position, and may be repeated",
    async (t) => {
      const { mailbox } = (await open(t)).storage;
      const target = freshName();
      const other = `${target}x`;
      await mailbox.post([...posts(other, 'other'), ...posts(target, 'a', 'b', 'c')]);
      const [, second, third] = await mailbox.peek(target, Infinity);
      await mailbox.remove(target, second.position);
      await mailbox.remove(target, second.position);
      t.strictSame(await waiting(mailbox, target), ['c']);
      t.strictSame(await targetsUnder(mailbox, target), [target, other]);
      await mailbox.remove(target, third.position);
      t.strictSame(await targetsUnder(mailbox, target), [other]);
      t.strictSame(await waiting(mailbox, other), ['other']);
    },
  );

  t.test('its depth counts the entries of all targets', async (t) => {
    const { mailbox } = (await open(t)).storage;
    const [before, one, other] = [await mailbox.depth(), freshName(), freshName()];
    await mailbox.post([...posts(one, 'a', 'b'), ...posts(other, 'c')]);
    t.equal(await mailbox.depth(), before + 3);
    await mailbox.remove(other, (await mailbox.peek(other, 1))[0].position);
    t.equal(await mailbox.depth(), before + 2);
  });

  t.test('a post that fails stores nothing', async (t) => {
    const { mailbox } = (await open(t)).storage;
    const target = freshName();
    const broken = {
      target,
      get bytes() {
        throw new Error('unreadable');
      },
    };
    await t.rejects(mailbox.post([...posts(target, 'half'), broken]));
    await mailbox.post(posts(target, 'next'));
    t.strictSame(await waiting(mailbox, target), ['next']);
  });

  t.test('targets may hold any printable Unicode, and stay apart', async (t) => {
    const { mailbox } = (await open(t)).storage;
    const root = freshName();
    const targets = AWKWARD_NAMES.map((name) => root + name).sort();
    await mailbox.post(targets.flatMap((target) => posts(target, target, 'second')));
    t.strictSame(await targetsUnder(mailbox, root), targets);
    for (const target of targets) t.strictSame(await waiting(mailbox, target), [target, 'second']);
  });

  t.test('entries, even of 3 MiB, survive a reopening, and no position is reused', async (t) => {
    const { storage, reopen } = await open(t);
    const [kept, emptied, large] = [freshName(), freshName(), largeValue()];
    await storage.mailbox.post([{ target: kept, bytes: large }, ...posts(emptied, 'a')]);
    const [removed] = await storage.mailbox.peek(emptied, 1);
    await storage.mailbox.remove(emptied, removed.position);

    const { mailbox } = await reopen();
    t.equal(digest((await mailbox.peek(kept, 1))[0].bytes), digest(large));
    await mailbox.post(posts(emptied, 'b'));
    const [next] = await mailbox.peek(emptied, 1);
    t.equal(text(next.bytes), 'b');
    t.ok(next.position > removed.position);
  });
}
