// The proof that the chaos run can fail: the same fault, once with the fence and once without.
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { requireNats } from '../support/nats.js';
import { eventually } from '../support/wait.js';
import { check } from './checker.js';
import { isolating, takenOver } from './cluster-faults.js';
import { Load } from './load.js';
import { Rig } from './rig.js';

const FREEZING_NODE = fileURLToPath(new URL('./fixtures/freezing-node.js', import.meta.url));
const PARTITION = 0;

requireNats(t);
t.setTimeout(300_000);

/** Freezes a partition's owner in the middle of a write, until its successor has written too. */
async function deposeWhileWriting(rig, load, fence, id) {
  const node = await rig.ownerOf(PARTITION);
  const scene = { rig, load, node, name: 'sigstop' };
  node.child.stdin.write(`${fence} ${id}\n`);
  await eventually(() => node.stdout.includes(`armed for ${id}`));
  rig.withdraw(node);
  await load.progress();
  await isolating(scene, [node], async () => {
    const published = load.aim(node.url, PARTITION, id);
    await takenOver(scene);
    await load.aim(rig.urls[0], PARTITION);
    node.child.kill('SIGCONT');
    rig.urls.push(node.url);
    await published;
  });
  return eventually(() => new RegExp(`${id} met (\\w+)`).exec(node.stdout)?.[1]);
}

t.test('the checker reports a deposed owner that storage lets confirm', async (t) => {
  const rig = await Rig.start(t, { script: FREEZING_NODE });
  const load = await Load.start(t, rig.urls);
  await load.progress();

  t.equal(await deposeWhileWriting(rig, load, 'sound', 'refused'), 'FENCED');
  t.equal(await deposeWhileWriting(rig, load, 'broken', 'lost'), 'FENCED');

  const violations = check(load.history, await load.finish());
  const about = (id) => violations.filter(({ detail }) => detail.split(' ').includes(id));
  t.strictSame(about('refused'), [], 'with the fence, the publish was refused, repeated and kept');
  t.match(
    about('lost'),
    [{ promise: 'durable', detail: 'lost was confirmed, but is not in the log' }],
    'without it, a confirmed event is found missing',
  );
});
