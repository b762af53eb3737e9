import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { event } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';
import { idsOf, scene, sceneOn } from './support.js';

t.test(
  'a record that cannot be read sits between good ones: it is reported, and the rest are delivered',
  async (t) => {
    const first = await startMesh(t);
    const unread = await scene(first.api);
    const begun = { name: 'begun', id: await first.api.subscribe('begun', unread.name) };
    const inOrder = (id, data) => event(id, { partitionkey: 'k', data });
    await unread.publish(inOrder('before'));
    await unread.publish([inOrder('hit', 'about to rot'), inOrder('same record')]);
    await unread.publish(inOrder('after'));
    await first.api.nack(await first.api.receive('begun', 4, { ack: false }), { release: true });
    await first.server.close();

    const file = join(first.data, 'mesh.mdb');
    writeFileSync(
      file,
      readFileSync(file, 'latin1').replaceAll('about to rot', 'about to ROT'),
      'latin1',
    );

    const { api, logs } = await startMesh(t, { data: first.data });
    for (const s of [sceneOn(api, unread), sceneOn(api, begun)]) {
      t.strictSame(idsOf(await s.receive(2)), ['before', 'after']);
      t.has(await s.admin('GET'), { unreadable: 2, backlog: 0 });
    }
    const report = await eventually(() => logs.find(({ msg }) => /cannot be read/.test(msg)));
    t.has(report, { level: 50, firstOffset: 1, endOffset: 3 });

    const tail = await api.sse(`/events/tail?topic=${unread.name}&from=earliest`);
    t.teardown(tail.close);
    await eventually(() => tail.messages.length === 3);
    t.has(JSON.parse(tail.messages.find((message) => message.event === 'gap').data), {
      reason: 'unreadable',
      missed: 2,
    });
    t.has(await api.publish(unread.name, inOrder('new')), { offset: 4 });
  },
);
