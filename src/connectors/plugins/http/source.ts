import { isUtf8 } from 'node:buffer';
import { randomUUID } from 'node:crypto';
import { asBuffer } from '../../../lib/json/text.js';
import { MeshError } from '../../../model/errors.js';
import { JSON_MEDIA_TYPE } from '../../../model/event/binary.js';
import {
  parseBatch,
  parseBinaryEvent,
  parseEvent,
  type MeshEvent,
} from '../../../model/event/index.js';
import { DEFAULT_LIMITS } from '../../../model/limits.js';
import { type Trace, traceFields, traceOf } from '../../../model/trace.js';
import { contentOf, Json, type Source, type SourceRecord } from '../../index.js';
import { headerOf, listen, type IncomingPost } from '../common/web/listener.js';
import type { SourceConfig } from './settings.js';
import { verifierOf } from './verify.js';

const ID_HEADERS = ['webhook-id', 'x-github-delivery', 'idempotency-key'];
/** An event's size is for the mesh to judge. */
const LIMITS = { ...DEFAULT_LIMITS, eventBytes: Infinity };
/** Deliveries whose trace is remembered. Past it, the oldest is forgotten. */
const TRACES_MAX = 10_000;

export const receiveHttp: Source<SourceConfig> = (config, context) => {
  const verify = verifierOf(config);
  const traces = new Map<string, Trace>();
  return listen(config, context, (post) => {
    verify(post);
    if (!/^(?:identity)?$/i.test(headerOf(post, 'content-encoding') ?? ''))
      throw new MeshError('INVALID_REQUEST', 'send the body without a Content-Encoding');
    return {
      records: cloudEventsOf(post)?.map(recordOfEvent) ?? [webhookOf(post, config, traces)],
    };
  });
};

/** Undefined unless the request is in one of the three modes of CloudEvents. */
function cloudEventsOf(post: IncomingPost): MeshEvent[] | undefined {
  const { headers, body } = post;
  const type = headerOf(post, 'content-type') ?? '';
  if (/^application\/cloudevents-batch/i.test(type)) return parseBatch(body, LIMITS);
  if (/^application\/cloudevents/i.test(type)) return [parseEvent(body, LIMITS)];
  return 'ce-specversion' in headers ? [parseBinaryEvent(headers, body, LIMITS)] : undefined;
}

function recordOfEvent({ json }: MeshEvent): SourceRecord {
  const data = new Json(asBuffer(json).toString());
  return { id: (data.value as { id: string }).id, data, isEvent: true };
}

function webhookOf(
  post: IncomingPost,
  config: SourceConfig,
  traces: Map<string, Trace>,
): SourceRecord {
  const { idHeader, typeHeader } = config;
  const ids = (idHeader ? [idHeader] : ID_HEADERS).map((name) => headerOf(post, name));
  const id = ids.find((each) => each !== undefined) ?? randomUUID();
  const trace = firstTrace(traces, id, traceOf(post.headers.traceparent, post.headers.tracestate));
  const type = typeHeader && headerOf(post, typeHeader);
  return { id, type, extensions: traceFields(trace), ...dataOf(post) };
}

function dataOf(post: IncomingPost): Pick<SourceRecord, 'data' | 'contentType' | 'isEvent'> {
  const { body } = post;
  const contentType = headerOf(post, 'content-type');
  if (body.length === 0) return {};
  if (contentType === undefined) return contentOf(body);
  if (!JSON_MEDIA_TYPE.test(contentType))
    return { contentType, data: isUtf8(body) ? body.toString() : body };
  const content = contentOf(body);
  if (content.data instanceof Json) return { contentType, ...content };
  throw new MeshError('INVALID_REQUEST', 'the body is not JSON, but its Content-Type says so');
}

/** A sender's retry is a new span. With that in it, the mesh would take it for a new event. */
function firstTrace(byId: Map<string, Trace>, id: string, trace: Trace | null): Trace | null {
  const first = byId.get(id);
  if (first !== undefined || trace === null) return first ?? null;
  byId.set(id, trace);
  const [oldest] = byId.keys();
  if (byId.size > TRACES_MAX && oldest !== undefined) byId.delete(oldest);
  return trace;
}
