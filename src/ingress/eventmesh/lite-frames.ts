import { randomUUID } from 'node:crypto';
import { z } from 'zod';
import { hasCode } from '../../model/errors.js';
import {
  decodeFrame,
  encodeFrame,
  EVENT_FRAME,
  eventOfAttributes,
  NAME_BYTES_MAX,
} from '../../model/event/frame.js';
import { attributesOf, bodyOf, type EventLimits, type MeshEvent } from '../../model/event/index.js';
import { answerLitePoll } from '../http/lite-response.js';
import { litePollQuery, liteQuery, publishLite } from '../http/lite.js';
import { type Routes, schemaWithTag } from '../routing.js';
import { described, status } from '../schemas.js';

// Lite topics for clients that send and expect EventMesh's binary frames.

const schemaOf = schemaWithTag('Lite topics');
/** The type of the event that carries a frame which is not itself a CloudEvent. */
const WRAPPED_FRAME = 'org.apache.eventmesh.frame';

export function eventOfFrame(bytes: Buffer, limits: EventLimits): MeshEvent {
  const { type, attributes, data } = decodeFrame(bytes);
  try {
    if (type === EVENT_FRAME) return eventOfAttributes(attributes, data, limits);
  } catch (error) {
    if (!hasCode(error, 'INVALID_EVENT')) throw error;
  }
  const wrapper = {
    specversion: '1.0',
    id: randomUUID(),
    source: 'eventmesh:lite',
    type: WRAPPED_FRAME,
  };
  return eventOfAttributes(Object.entries(wrapper), bytes, limits);
}

export function frameOfEvent(json: Uint8Array): Buffer {
  const attributes = attributesOf(json);
  const data = bodyOf(json);
  if (attributes.type === WRAPPED_FRAME) return data;
  const texts = Object.entries(attributes)
    .filter(([name]) => name.length <= NAME_BYTES_MAX)
    .map(([name, value]) => [name, String(value)] as const);
  return encodeFrame({ type: EVENT_FRAME, attributes: texts, data });
}

export const framePublishRoutes: Routes = (app, mesh) => {
  app.post(
    '/events/lite/publish-bytes',
    schemaOf('Publish one EventMeshFrame to a lite topic', {
      consumes: ['application/octet-stream'],
      querystring: liteQuery,
      body: described<Buffer>({ type: 'string', format: 'binary' }),
      response: { 202: status('accepted') },
    }),
    ({ query, body }, reply) =>
      publishLite(reply, mesh, query, () => eventOfFrame(body, mesh.limits), { keepRepeats: true }),
  );
};

export const framePollRoutes: Routes = (app, mesh) => {
  app.get(
    '/events/lite/poll-bytes',
    schemaOf('Take events off a lite topic, each as an EventMeshFrame in base64', {
      querystring: litePollQuery,
      response: { 200: z.array(z.string()) },
    }),
    (request, reply) =>
      answerLitePoll(reply, mesh, request.query, (events) => [
        JSON.stringify(events.map((json) => frameOfEvent(json).toString('base64'))),
      ]),
  );
};
