import t from 'tap';
import { Transcript } from '../../../dist/src/agents/bridge/transcript.js';

const artifactOf = (texts) => ({ artifactId: 'a', parts: texts.map((text) => ({ text })) });
const having = (texts) =>
  new Transcript({ artifacts: [artifactOf(texts)], history: [] }, () => 'new');

t.test('a snapshot adds only what the task lacks', async (t) => {
  const added = (texts) => having(['1', '2']).add({ task: { artifacts: [artifactOf(texts)] } });
  t.strictSame(added(['1', '2', '2']), [{ artifact: artifactOf(['2']), append: true }]);
  t.strictSame(added(['123']), [{ artifact: artifactOf(['3']), append: true }], 'joined text');
  t.strictSame([added(['1', '2']), added(['12']), added(['1'])], [[], [], []]);
  t.strictSame(added(['other']), [{ artifact: artifactOf(['other']) }], 'it was replaced');
});

t.test('a status that has not changed is no update', async (t) => {
  const transcript = having([]);
  const status = { state: 'TASK_STATE_WORKING', message: { parts: [{ text: 'busy' }] } };
  t.has(transcript.add({ task: { status } }), [{ state: 'working' }]);
  t.strictSame(transcript.add({ task: { status } }), []);
});

t.test('a malformed part is refused', async (t) => {
  const artifact = { artifactId: 'a', parts: [{}] };
  t.throws(() => having([]).add({ artifactUpdate: { artifact } }), /exactly one of/);
});
