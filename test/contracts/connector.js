import { ConnectorRig } from './connector-rig.js';

// What every plugin must do, through a real worker and a real mesh. types.d.ts describes `subject`.

const TOPIC = 'items';
const AWKWARD_TEXTS = [
  `'; DROP TABLE items; --`,
  'a,"b"\\ $1 ? %s ${HOME} {{data}}',
  '../../up <!channel> & <b>',
  '日本語 🎉 é',
  'two\nlines',
];
const CHUNK = 10;
const WRONG_SECRET = 'not-the-password-7f3a';

const itemOfNumber = (n) => ({ n, text: AWKWARD_TEXTS[n % AWKWARD_TEXTS.length] });
const itemsUpTo = (count) => Array.from({ length: count }, (_, n) => itemOfNumber(n));
const byNumber = (items) => items.toSorted((a, b) => a.n - b.n);
const distinct = (items) => [...new Map(items.map((item) => [item.n, item])).values()];

/** Hands out numbered items, a chunk at a time, through `put`. */
class Feed {
  count = 0;
  #put;

  constructor(put) {
    this.#put = put;
  }

  next() {
    const first = this.count;
    this.count += CHUNK;
    return this.#put(Array.from({ length: CHUNK }, (_, place) => itemOfNumber(first + place)));
  }

  /** Goes on feeding while `work` runs. */
  async during(work) {
    let isDone = false;
    const feeding = (async () => {
      // Ever more slowly, or a slow connector on a busy machine would only fall further behind.
      const pause = () => new Promise((go) => setTimeout(go, 50 + this.count / 2));
      while (!isDone) await Promise.all([this.next(), pause()]);
    })();
    await Promise.race([work(), feeding]).finally(() => (isDone = true));
    await feeding;
  }
}

export function connectorContract(t, subject) {
  const name = subject.name ?? subject.className;
  if (subject.source) t.test(`${name} as a source`, (t) => sourceContract(t, subject));
  if (subject.sink) t.test(`${name} as a sink`, (t) => sinkContract(t, subject));
}

async function sourceContract(t, subject) {
  const scene = await openScene(t, subject, 'source');
  const { rig, side } = scene;
  const { itemOf = ({ data }) => data } = side;
  const events = await rig.observe(TOPIC);
  const stored = () => events.map(itemOf).filter((item) => item !== undefined);
  // A sender tries again until the connector has its request.
  const feed = new Feed(async (items) => {
    for (let failures = 0; ; failures++) {
      try {
        return await side.put(items);
      } catch (error) {
        if (failures > 600) throw error;
        await new Promise((go) => setTimeout(go, 100));
      }
    }
  });
  const caughtUp = (count = feed.count) =>
    scene.worker.until(() => distinct(stored()).length >= count, `${count} events`);

  await underFaults(scene, subject, feed, caughtUp);
  t.strictSame(byNumber(stored()), itemsUpTo(feed.count), 'each is stored once, as it was');
  await wrongSecretIsNamed(t, scene);
}

async function sinkContract(t, subject) {
  const scene = await openScene(t, subject, 'sink');
  const { rig, side } = scene;
  const eventOf = (item) => ({
    ...{
      id: `item-${item.n}`,
      source: 'test',
      type: 'test.item',
      partitionkey: `key-${item.n % 3}`,
    },
    ...(side.eventOf?.(item) ?? { data: item }),
  });
  const feed = new Feed((items) => rig.client.publishBatch(TOPIC, items.map(eventOf)));
  const caughtUp = (count = feed.count) =>
    scene.worker.until(async () => distinct(await side.read()).length >= count, `${count} writes`);
  const deadLetters = async () =>
    (await rig.admin('GET', `/admin/dead-letters?topic=${TOPIC}`)).entries;

  await underFaults(scene, subject, feed, caughtUp);
  if (side.refused) {
    const refused = { ...eventOf(itemOfNumber(0)), ...side.refused, id: 'refused' };
    await Promise.all([feed.next(), rig.client.publish(TOPIC, refused), feed.next()]);
    await caughtUp();
    await scene.worker.until(async () => (await deadLetters()).length > 0);
  }
  const written = byNumber(distinct(await side.read()));
  t.strictSame(written, itemsUpTo(feed.count), 'each is written, as it was');
  t.strictSame(
    (await deadLetters()).map(({ event }) => event.id),
    side.refused ? ['refused'] : [],
    'only what is refused is dead-lettered',
  );
  await wrongSecretIsNamed(t, scene, () => feed.next());
}

async function openScene(t, subject, mode) {
  const rig = await ConnectorRig.start(t);
  const side = await subject[mode](t, rig);
  const definition = {
    ...{ id: 'subject', className: subject.className, mode, topic: TOPIC, config: side.config },
    // The kill may use one attempt. If the outage used any, there would be dead letters.
    ...(mode === 'sink' && { subscription: { maxAttempts: 2, backoffMs: 10 } }),
  };
  const scene = { rig, side, definition, worker: await rig.startWorker([definition]) };
  await scene.worker.running('subject');
  return scene;
}

async function underFaults(scene, subject, feed, caughtUp) {
  await feed.during(async () => {
    await caughtUp(3 * CHUNK);
    await scene.worker.kill('SIGKILL');
    scene.worker = await scene.rig.startWorker([scene.definition]);
    await caughtUp(feed.count + CHUNK);
  });
  await caughtUp();

  const outage = scene.side.outage ?? subject.outage;
  if (!outage) return;
  const { failures } = await scene.worker.status('subject');
  await outage.begin();
  try {
    if (scene.definition.mode === 'sink') await feed.next();
    await scene.worker.status('subject', (status) => status.failures >= failures + 3);
  } finally {
    await outage.end();
  }
  await feed.next();
  await caughtUp();
  await scene.worker.running('subject');
}

async function wrongSecretIsNamed(t, { rig, side, definition, worker }, provoke) {
  t.equal(await worker.kill('SIGTERM'), 0, 'the worker stops in order');
  if (!side.secret) return;
  const { setting, wrong = (secret) => secret } = side.secret;
  const config = { ...definition.config, [setting]: wrong('${CONNECTOR_SECRET}') };
  const env = { CONNECTOR_SECRET: WRONG_SECRET };
  const misled = await rig.startWorker([{ ...definition, config }], { env });
  await provoke?.();
  const isOwn = ({ lastError }) => lastError !== null && !lastError.startsWith('the mesh: ');
  const status = await misled.status('subject', isOwn);
  t.match(status.lastError, `config.${setting}`, 'a wrong secret names its setting');
  t.notMatch(JSON.stringify(status) + misled.stderr, WRONG_SECRET, 'and is not shown');
}
