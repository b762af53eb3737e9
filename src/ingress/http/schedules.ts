import { z } from 'zod';
import { MeshError } from '../../model/errors.js';
import { type EventLimits, parseEvent, splitMembers } from '../../model/event/index.js';
import { DELAY_MS_MAX, EVERY_MS_MIN, readTiming, type Schedule } from '../../model/schedule.js';
import { validFields } from '../../model/validate.js';
import { jsonArray, parseJson, type Piece, withEvent } from '../json.js';
import { withReservation } from '../large-bodies.js';
import { sessionOf } from '../pipelining.js';
import { contextOf, type Routes, schemaWithTag, sendJson } from '../routing.js';
import { cloudEvent, described, optional, queryInteger } from '../schemas.js';

const LISTED_MAX = 1000;

const schemaOf = schemaWithTag('Schedules');
const querystring = z.object({ topic: z.string() });
const params = z.object({ name: z.string().meta({ description: 'Percent-encoded, so / is %2F' }) });
const milliseconds = (minimum: number) =>
  z.number().meta({ type: 'integer', minimum, maximum: DELAY_MS_MAX });

/** `readTiming` checks their values, so that its errors can quote them. */
const fields = z.strictObject({
  event: cloudEvent.refine((event) => event !== undefined),
  at: optional(z.string().meta({ format: 'date-time' })),
  delayMs: optional(milliseconds(0)),
  everyMs: optional(milliseconds(EVERY_MS_MIN)),
  cron: optional(z.string().meta({ description: 'Five fields, or six with the seconds first' })),
  timezone: optional(z.string().meta({ description: 'An IANA name, for cron; by default UTC' })),
});
const putBody = described<Buffer>({
  ...z.toJSONSchema(fields),
  $schema: undefined,
  description: 'The event, and one of at, delayMs, everyMs and cron',
});

const schedule = z.object({
  name: z.string(),
  topic: z.string(),
  at: z.string().optional(),
  everyMs: z.int().optional(),
  cron: z.string().optional(),
  timezone: z.string().optional(),
  nextAt: z.string().nullable().meta({ description: 'Null once a one-time schedule has fired' }),
  lastFiredAt: z.string().nullable(),
  pausedFor: z.string().optional().meta({ description: 'Why its firings are skipped' }),
  event: cloudEvent,
});

function readBody(body: Buffer, limits: EventLimits) {
  const members = splitMembers(body, limits);
  const values = Array.from(members, ([name, text]) => [
    name,
    name === 'event' ? text : parseJson(text, name),
  ]);
  const { event, ...timing } = validFields(fields, Object.fromEntries(values));
  return { timing: readTiming(timing), event: parseEvent(event as Uint8Array, limits) };
}

const timeOf = (ms: number | null) => (ms === null ? null : new Date(ms).toISOString());

function toJson(topic: string, given: Schedule): Piece[] {
  const { name, timing, nextAtMs, lastFiredAtMs, pausedFor, json } = given;
  return withEvent(
    {
      name,
      topic,
      ...('atMs' in timing ? { at: timeOf(timing.atMs) } : timing),
      nextAt: timeOf(nextAtMs),
      lastFiredAt: timeOf(lastFiredAtMs),
      pausedFor: pausedFor ?? undefined,
    },
    json,
  );
}

const cursorOf = (name: string) => Buffer.from(name).toString('base64url');

function nameOf(cursor: string): string {
  const name = Buffer.from(cursor, 'base64url').toString();
  if (cursorOf(name) === cursor) return name;
  throw new MeshError('INVALID_REQUEST', 'cursor must be the next of an earlier page');
}

export const scheduleRoutes: Routes = (app, mesh) => {
  app.put(
    '/events/schedules/:name',
    schemaOf('Create or replace a schedule', {
      params,
      querystring,
      body: putBody,
      response: { 200: schedule },
    }),
    async (request, reply) => {
      const { body, query } = request;
      const id = { topic: query.topic, name: request.params.name };
      const given = { bodyBytes: body.length, parse: () => readBody(body, mesh.limits) };
      const session = sessionOf(request, mesh);
      const stored = await withReservation(request, (reservation) =>
        mesh.publishing.putSchedule(contextOf(request), id, given, { session, reservation }),
      );
      return sendJson(reply, toJson(id.topic, stored));
    },
  );

  app.get(
    '/events/schedules/:name',
    schemaOf('Show a schedule', { params, querystring, response: { 200: schedule } }),
    async (request, reply) => {
      const id = { topic: request.query.topic, name: request.params.name };
      return sendJson(reply, toJson(id.topic, await mesh.schedules.get(contextOf(request), id)));
    },
  );

  app.delete(
    '/events/schedules/:name',
    schemaOf('Cancel a schedule, and say whether it had fired', {
      params,
      querystring,
      response: {
        200: z.object({
          cancelled: z.boolean(),
          fired: z.boolean(),
          firedAt: z.string().nullable(),
        }),
      },
    }),
    async (request) => {
      const id = { topic: request.query.topic, name: request.params.name };
      const session = sessionOf(request, mesh);
      const { isCancelled, firedAtMs } = await mesh.schedules.cancel(
        contextOf(request),
        id,
        session,
      );
      return { cancelled: isCancelled, fired: firedAtMs !== null, firedAt: timeOf(firedAtMs) };
    },
  );

  app.get(
    '/events/schedules',
    schemaOf("List a topic's schedules that are still to fire, by name", {
      querystring: querystring.extend({
        max: queryInteger(1).prefault(100),
        cursor: z.string().optional().meta({ description: 'The next of the page before' }),
      }),
      response: { 200: z.object({ schedules: z.array(schedule), next: z.string().nullable() }) },
    }),
    async (request, reply) => {
      const { topic, max, cursor = '' } = request.query;
      const query = { after: nameOf(cursor), max: Math.min(max, LISTED_MAX) };
      const { schedules, hasMore } = await mesh.schedules.list(contextOf(request), topic, query);
      const last = hasMore ? schedules.at(-1) : undefined;
      return sendJson(reply, [
        '{"schedules":',
        ...jsonArray(schedules.map((own) => toJson(topic, own))),
        `,"next":${JSON.stringify(last ? cursorOf(last.name) : null)}}`,
      ]);
    },
  );
};
