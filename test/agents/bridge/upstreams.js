import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { AgentCard, StreamResponse } from '@a2a-js/sdk';
import * as current from '@a2a-js/sdk/server';
import * as currentExpress from '@a2a-js/sdk/server/express';
import * as old from 'a2a-sdk-v03/server';
import * as oldExpress from 'a2a-sdk-v03/server/express';
import express from 'express';
import { deferred } from '../../../dist/src/lib/async.js';
import { wireStateOf } from '../../../dist/src/model/agents/task.js';
import { eventually } from '../../support/wait.js';

export const EGRESS = { security: { gate: { egressAllow: ['127.0.0.1'] } } };

/** A server on a free loopback port, which can go down and come back there. */
export async function listen(t, handler) {
  let isDown = false;
  const server = createServer((request, response) =>
    isDown ? response.writeHead(503).end() : handler(request, response),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const close = () => {
    server.close();
    server.closeAllConnections();
  };
  t.teardown(close);
  return {
    origin: `http://127.0.0.1:${server.address().port}`,
    close,
    cut: () => server.closeAllConnections(),
    setDown: (value) => (isDown = value),
  };
}

const dialects = {
  '1.0': {
    textOf: ({ parts }) => parts[0].content.value,
    publish(bus, event) {
      const { $case: kind, value: data } = StreamResponse.fromJSON(event).payload;
      bus.publish({ kind, data });
    },
    status: (state, text) => ({
      state: wireStateOf(state),
      message: text && { messageId: randomUUID(), role: 'ROLE_AGENT', parts: [{ text }] },
    }),
  },
  0.3: {
    textOf: ({ parts }) => parts[0].text,
    publish(bus, { task, statusUpdate, artifactUpdate }) {
      if (task) return bus.publish({ kind: 'task', ...task });
      if (artifactUpdate) return bus.publish({ kind: 'artifact-update', ...artifactUpdate });
      const final = statusUpdate.status.state !== 'working';
      bus.publish({ kind: 'status-update', ...statusUpdate, final });
    },
    status: (state, text) => ({
      state,
      message: text && {
        ...{ kind: 'message', messageId: randomUUID(), role: 'agent' },
        parts: [{ kind: 'text', text }],
      },
    }),
  },
};

/** Answers with each word as a chunk. At `wait` it waits for `proceed`, and at `ask` it asks. */
function executorOf({ textOf, publish, status }, upstream) {
  const contexts = new Map();
  const setState = (bus, taskId, state, text) =>
    publish(bus, {
      statusUpdate: { taskId, contextId: contexts.get(taskId), status: status(state, text) },
    });
  return {
    async execute({ taskId, contextId, userMessage, task }, bus) {
      const text = textOf(userMessage);
      upstream.calls.push({ taskId, contextId, text });
      contexts.set(taskId, contextId);
      if (text.startsWith('hesitate')) await upstream.gate.promise;
      const opening = status(task ? 'input-required' : 'submitted');
      if (!task || upstream.version === '1.0')
        publish(bus, { task: { id: taskId, contextId, status: opening } });
      setState(bus, taskId, 'working');
      for (const [at, word] of text.split(' ').entries()) {
        if (word === 'ask') return setState(bus, taskId, 'input-required', 'which?');
        if (word === 'fail') return setState(bus, taskId, 'failed', 'as asked');
        if (word === 'hang') await deferred().promise;
        if (word === 'wait') {
          await upstream.gate.promise;
          continue;
        }
        const artifact = { artifactId: 'answer', parts: [{ kind: 'text', text: word }] };
        publish(bus, { artifactUpdate: { taskId, contextId, artifact, append: at > 0 } });
      }
      setState(bus, taskId, 'completed');
      bus.finished();
    },
    async cancelTask(taskId, bus) {
      setState(bus, taskId, 'canceled');
      bus.finished();
    },
  };
}

/** An A2A server made with the official SDK. `callUrl` is what its card says, if not the truth. */
export async function startUpstream(t, options = {}) {
  const { version = '1.0', binding = 'JSONRPC', streaming = true } = options;
  const { path = '/rpc', cardAt = '/.well-known/agent-card.json' } = options;
  const app = express();
  const server = await listen(t, app);
  const url = server.origin + path;
  const upstream = { ...server, url, version, calls: [], requests: [], gate: deferred() };
  upstream.proceed = () => upstream.gate.resolve();
  app.use((request, _, next) => {
    upstream.requests.push(request);
    next();
  });

  const fields = {
    ...{ name: 'Its own name', description: 'Repeats words', version: '7' },
    ...{ defaultInputModes: ['text/plain'], defaultOutputModes: ['text/x-words'] },
    capabilities: { streaming },
    skills: [{ id: 'repeat', name: 'Repeat', description: 'Says it again', tags: ['words'] }],
  };
  const called = options.callUrl ?? url;
  const isOld = version === '0.3';
  const card = isOld
    ? { ...fields, url: called, protocolVersion: '0.3.0' }
    : AgentCard.fromJSON({
        ...fields,
        supportedInterfaces: [{ url: called, protocolBinding: binding, protocolVersion: '1.0' }],
      });
  const [sdk, web] = isOld ? [old, oldExpress] : [current, currentExpress];
  const requestHandler = new sdk.DefaultRequestHandler(
    card,
    new sdk.InMemoryTaskStore(),
    executorOf(dialects[version], upstream),
  );
  upstream.isCancelled = async (id) => {
    const context = isOld ? undefined : new current.ServerCallContext();
    const { status } = await requestHandler.getTask({ id }, context);
    return status.state === (isOld ? 'canceled' : 5);
  };
  const handler = binding === 'JSONRPC' ? web.jsonRpcHandler : web.restHandler;
  app.use(cardAt, web.agentCardHandler({ agentCardProvider: requestHandler }));
  app.use(path, handler({ requestHandler, userBuilder: web.UserBuilder.noAuthentication }));
  return upstream;
}

export const register = (api, name, url, fields) =>
  api.ok('POST', '/a2a/agent-card', { name, url, ...fields });

/** Resolves to the agent's card once the test holds for it. */
export const cardWhen = (api, name, test) =>
  eventually(async () => {
    const card = await api.ok('GET', `/a2a/agent-card?agent=${name}`);
    return test(card) && card;
  }, `${name}'s card to have ${test}`);
