// Node's fetch gives up after 300 s of silence. Here its global dispatcher does so at once.
import { once } from 'node:events';
import { createServer } from 'node:http';
import t from 'tap';
import { Agent, setGlobalDispatcher } from 'undici';
import { openChatSink } from '../../../dist/src/connectors/plugins/chatgpt/sink.js';
import { send } from '../../../dist/src/connectors/plugins/common/web/request.js';
import { openHttpSink } from '../../../dist/src/connectors/plugins/http/sink.js';
import { confluentResolver } from '../../../dist/src/framing/registries/confluent.js';
import { eventually } from '../../support/wait.js';

setGlobalDispatcher(new Agent({ headersTimeout: 1, bodyTimeout: 1 }));

t.test("only the user's time-out ends a wait for headers or for a body", async (t) => {
  const held = [];
  const server = createServer(({ url }, response) => {
    response.setHeader('content-type', 'application/json');
    if (url === '/begun') response.write(' ');
    held.push(response);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => server.close().closeAllConnections());
  const url = `http://127.0.0.1:${server.address().port}`;
  const config = { url, timeoutMs: 600_000 };
  const context = { signal: new AbortController().signal, answer() {} };

  const waits = {
    http: openHttpSink(config, context).write({ text: '{}' }),
    chatgpt: openChatSink({ ...config, model: 'm', prompt: 'p' }, context).write({}),
    'mcp and prometheus': send(`${url}/begun`).then((response) => response.text()),
    confluent: confluentResolver(config)({ id: 1 }, {}),
  };
  const checks = Object.entries(waits).map(([name, wait]) => t.resolves(wait, name));
  await eventually(() => held.length === checks.length);

  // These began later, so the others have been silent for longer once they fail.
  await Promise.all([
    t.rejects(fetch(url), { cause: { code: 'UND_ERR_HEADERS_TIMEOUT' } }),
    t.rejects(async () => (await fetch(`${url}/begun`)).text(), {
      cause: { code: 'UND_ERR_BODY_TIMEOUT' },
    }),
  ]);
  const answer = JSON.stringify({ schema: '"int"', choices: [{ message: { content: 'hi' } }] });
  for (const response of held) response.end(answer);
  await Promise.all(checks);
});
