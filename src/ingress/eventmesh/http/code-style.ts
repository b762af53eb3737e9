import type { FastifyRequest } from 'fastify';
import type { Mesh, RequestContext } from '../../../mesh/index.js';
import { messageOfEvent } from '../../../model/eventmesh/message.js';
import { contextOf, hangUpOf, type Routes } from '../../routing.js';
import { itemsSchema, topicNames } from '../common/items.js';
import { AdapterPublisher } from '../common/publisher.js';
import { subscribeWebhook, unsubscribeWebhook } from '../common/webhooks.js';
import { Form } from './forms.js';
import { answer, FAILED, withRetCodes } from './ret-codes.js';

// What the SDKs send: a form to /, whose header `code` names the operation.

interface FormRequest {
  readonly mesh: Mesh;
  readonly context: RequestContext;
  readonly publisher: AdapterPublisher;
  readonly form: Form;
  readonly request: FastifyRequest;
}

/** If it resolves to a text, that is the answer's `retMsg`. */
type FormOperation = readonly [failureCode: number, run: (call: FormRequest) => Promise<unknown>];

const endpointIn = (form: Form) => ({ group: form.text('consumerGroup'), url: form.text('url') });

async function requestReply({ publisher, form, request }: FormRequest): Promise<string> {
  const asked = form.event('topic', 'content');
  const reply = await publisher.request(asked, hangUpOf(request));
  const { topic, content, properties } = messageOfEvent(reply, asked.topic);
  return JSON.stringify({ topic, body: content, properties });
}

const OPERATIONS = new Map<unknown, FormOperation>([
  ['101', [FAILED.request, requestReply]],
  ['102', [FAILED.batch, ({ publisher, form }) => publisher.publish(form.events())]],
  [
    '104',
    [FAILED.publish, ({ publisher, form }) => publisher.publish([form.event('topic', 'content')])],
  ],
  ['107', [FAILED.batch, ({ publisher, form }) => publisher.publish([form.event('topic', 'msg')])]],
  // Webhooks are durable, so a heartbeat has nothing to keep alive.
  ['203', [FAILED.heartbeat, () => Promise.resolve()]],
  [
    '206',
    [
      FAILED.subscribe,
      ({ mesh, context, form }) =>
        subscribeWebhook(mesh, context, endpointIn(form), form.json('topic', itemsSchema)),
    ],
  ],
  [
    '207',
    [
      FAILED.unsubscribe,
      ({ mesh, context, form }) =>
        unsubscribeWebhook(mesh, context, endpointIn(form), form.json('topic', topicNames)),
    ],
  ],
  [
    '301',
    [FAILED.reply, ({ publisher, form }) => publisher.reply(form.event('origtopic', 'content'))],
  ],
]);

export const codeRoutes: Routes = (app, mesh) => {
  const options = withRetCodes(
    ({ headers }) => OPERATIONS.get(headers.code)?.[0] ?? FAILED.unknownCode,
  );
  app.post('/', options, async (request) => {
    const [, run] = OPERATIONS.get(request.headers.code) ?? [];
    if (!run)
      return answer(
        `the header 'code' must be one of ${[...OPERATIONS.keys()].join(', ')}`,
        FAILED.unknownCode,
      );
    const context = contextOf(request);
    const form = new Form(request.body as Buffer, request.headers, mesh.limits);
    const publisher = new AdapterPublisher(mesh, context);
    const result = await run({ mesh, context, form, request, publisher });
    return answer(typeof result === 'string' ? result : undefined);
  });
};
