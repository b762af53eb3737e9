// Two agents that work together, on a mesh of their own: node examples/agents.js [TEXT]
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createServer } from 'actormesh';
import { progress, serve } from 'actormesh/agent';

const SAMPLE =
  'Agents pull their tasks. So they need no open port, and they can run wherever they can reach the mesh. Any of them may ask another.';
const WORDS_MAX = 12;

/** Answers with JSON. */
function counter({ text }) {
  return { words: text.split(/\s+/).filter(Boolean).length };
}

/** Asks the counter about each sentence, and streams its verdicts. */
async function* editor(task) {
  const sentences = task.text.trim().split(/(?<=[.!?])\s+/);
  for (const [index, sentence] of sentences.entries()) {
    yield progress(`asking the counter about sentence ${index + 1}`);
    const { words } = await task.ask('counter', sentence);
    yield `${words > WORDS_MAX ? 'Too long' : 'Fine'}, at ${words} words: ${sentence}\n`;
  }
}

/** A caller needs nothing but HTTP. */
async function call(url, message) {
  const body = JSON.stringify({ targetAgent: 'editor', message });
  const { taskId } = await (await fetch(`${url}/a2a/tasks`, { method: 'POST', body })).json();
  const stream = await fetch(`${url}/a2a/tasks/${taskId}/stream?lastEventId=0`);
  let rest = '';
  for await (const text of stream.body.pipeThrough(new TextDecoderStream())) {
    const lines = (rest + text).split('\n');
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith('data: '))) {
      const { state, data, artifactId } = JSON.parse(line.slice('data: '.length));
      if (artifactId) process.stdout.write(data);
      else if (state) console.log(`[${data ?? state}]`);
    }
  }

  const { tasks } = await (await fetch(`${url}/a2a/tasks`)).json();
  const helpers = tasks.filter(({ parentTaskId }) => parentTaskId === taskId);
  console.log(`Tasks that the editor gave to the counter: ${helpers.length}`);
}

const data = await mkdtemp(join(tmpdir(), 'actormesh-example-'));
// With no environment, no ACTORMESH_* variable can point it at a real cluster.
const server = await createServer(
  { host: '127.0.0.1', port: 0, data, workers: 1, runtime: { logLevel: 'warn' } },
  { environment: {} },
);
const { url } = server;
const agents = [];
try {
  agents.push(await serve({ url, name: 'counter', description: 'Counts words' }, counter));
  agents.push(await serve({ url, name: 'editor', description: 'Finds long sentences' }, editor));
  await call(url, process.argv[2] ?? SAMPLE);
} finally {
  await Promise.all(agents.map((agent) => agent.stop()));
  await server.close();
  await rm(data, { recursive: true });
}
