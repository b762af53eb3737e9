// The A2A SDK's own server, with its tasks in memory and an agent that echoes.
import type { AddressInfo } from 'node:net';
import { AgentCard, Task } from '@a2a-js/sdk';
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from '@a2a-js/sdk/server';
import { jsonRpcHandler, UserBuilder } from '@a2a-js/sdk/server/express';
import express from 'express';

const card = AgentCard.fromJSON({
  name: 'echo',
  supportedInterfaces: [
    { url: 'http://127.0.0.1/', protocolBinding: 'JSONRPC', protocolVersion: '1.0' },
  ],
});

const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), {
  execute({ taskId: id, contextId, userMessage }, bus) {
    const task = Task.fromJSON({
      id,
      contextId,
      status: { state: 'TASK_STATE_COMPLETED' },
      artifacts: [{ artifactId: 'answer' }],
    });
    for (const artifact of task.artifacts) artifact.parts = userMessage.parts;
    bus.publish(AgentEvent.task(task));
    bus.finished();
    return Promise.resolve();
  },
  cancelTask: () => Promise.resolve(),
});

const server = express()
  .use(
    '/a2a/agents/echo/',
    jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }),
  )
  .listen(0, '127.0.0.1', () => {
    console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  });
