import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { parseEvent, UNLIMITED } from '../../dist/src/model/event/index.js';
import { event } from '../support/api.js';
import { Cluster } from './world/cluster.js';
import { CONTEXT } from './world/server.js';
import { World } from './world/world.js';

const SETTINGS = { shards: 4, workers: 1, passivateAfterMs: 1000, maxPayload: 1024, skewMsMax: 0 };
const ROUND_MS = 30_000;
const TIMEOUT_MS = 1.5 * ROUND_MS;

const parsed = (value) => parseEvent(Buffer.from(JSON.stringify(value)), UNLIMITED);
const codeOf = ({ code }) => code;

t.test('a request that waits in rounds takes its reply at any time, but not late', async (t) => {
  const world = new World(1);
  const cluster = new Cluster(world, SETTINGS);
  const outcomes = await world.run(async () => {
    await Promise.all([1, 2].map(() => cluster.addMachine()));
    const [asker, responder] = cluster.serving.map(({ mesh }) => mesh.publishing);
    const request = (id, timeoutMs) =>
      asker
        .request(CONTEXT, 'jobs', parsed(event(id, { emcorrelationid: id })), {
          timeoutMs,
          signal: new AbortController().signal,
        })
        .then((json) => JSON.parse(Buffer.from(json)).id, codeOf);
    const reply = (id) =>
      responder.reply(CONTEXT, id, parsed(event('answer'))).then(() => 'taken', codeOf);

    await request('makes the topic', 0);
    const aroundRoundsEnd = range(200).map((step) =>
      Promise.all([
        request(`r${step}`, TIMEOUT_MS),
        world.sleep(ROUND_MS + step / 4).then(() => reply(`r${step}`)),
      ]),
    );
    const late = [await request('late', TIMEOUT_MS), await reply('late')];
    return { timely: new Set((await Promise.all(aroundRoundsEnd)).map(String)), late };
  });
  t.strictSame([...outcomes.timely], ['answer,taken']);
  t.strictSame(outcomes.late, ['REPLY_TIMEOUT', 'REQUEST_NOT_FOUND']);
});
