import type { FastifyRequest } from 'fastify';
import type { Mesh } from '../../../mesh/index.js';
import { messageOfEvent } from '../../../model/eventmesh/message.js';
import { contextOf, hangUpOf, type Routes } from '../../routing.js';
import { itemsSchema, topicNames } from '../common/items.js';
import type { AdapterPublisher } from '../common/publisher.js';
import { subscribeWebhook, unsubscribeWebhook } from '../common/webhooks.js';
import { Form } from './forms.js';
import { withPublisher } from './publishers.js';
import { answer, FAILED, withRetCodes } from './ret-codes.js';

// What the SDKs send: a form to /, whose header `code` names the operation.

/** The codes that are served, each with the `retCode` of its failure. */
const FAILED_BY_CODE = new Map<unknown, number>([
  ['101', FAILED.request],
  ['102', FAILED.batch],
  ['104', FAILED.publish],
  ['107', FAILED.batch],
  ['203', FAILED.heartbeat],
  ['206', FAILED.subscribe],
  ['207', FAILED.unsubscribe],
  ['301', FAILED.reply],
]);

/** If it resolves to a text, that is the answer's `retMsg`. */
async function run(
  mesh: Mesh,
  request: FastifyRequest,
  publisher: AdapterPublisher,
): Promise<unknown> {
  const context = contextOf(request);
  const form = new Form(request.body as Buffer, request.headers, mesh.limits);
  const webhook = () => ({ group: form.text('consumerGroup'), url: form.text('url') });
  switch (request.headers.code) {
    case '101': {
      const asked = form.event('topic', 'content');
      const reply = await publisher.request(asked, hangUpOf(request));
      const { topic, content, properties } = messageOfEvent(reply, asked.topic);
      return JSON.stringify({ topic, body: content, properties });
    }
    case '102':
      return publisher.publishBatch((request.body as Buffer).length, form.events());
    case '104':
      return publisher.publish(form.event('topic', 'content'));
    case '107':
      return publisher.publish(form.event('topic', 'msg'));
    case '206':
      return subscribeWebhook(mesh, context, webhook(), form.json('topic', itemsSchema));
    case '207':
      return unsubscribeWebhook(mesh, context, webhook(), form.json('topic', topicNames));
    case '301':
      return publisher.reply(form.event('origtopic', 'content'));
    default:
      // A heartbeat. Webhooks are durable, so it has nothing to keep alive.
      return undefined;
  }
}

export const codeRoutes: Routes = (app, mesh) => {
  const codes = [...FAILED_BY_CODE.keys()].join(', ');
  const options = withRetCodes(
    ({ headers }) => FAILED_BY_CODE.get(headers.code) ?? FAILED.unknownCode,
  );
  app.post('/', options, async (request) => {
    if (!FAILED_BY_CODE.has(request.headers.code))
      return answer(`the header 'code' must be one of ${codes}`, FAILED.unknownCode);
    const result = await withPublisher(mesh, request, (publisher) => run(mesh, request, publisher));
    return answer(typeof result === 'string' ? result : undefined);
  });
};
