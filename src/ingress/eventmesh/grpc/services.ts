import {
  type handleUnaryCall,
  type ServerDuplexStream,
  type ServerUnaryCall,
  status as grpcStatus,
  type UntypedServiceImplementation,
} from '@grpc/grpc-js';
import type { RequestContext } from '../../../mesh/index.js';
import {
  type AdapterFailure,
  failureOf,
  type Fault,
  type AdapterDependencies,
} from '../common/dependencies.js';
import { AdapterPublisher } from '../common/publisher.js';
import { subscribeWebhook, unsubscribeWebhook } from '../common/webhooks.js';
import type { EncodedBatch } from './batches.js';
import { limitsOf } from './call-limits.js';
import { clientKeyOf, identify } from './callers.js';
import {
  FAILED,
  RESUBSCRIBE,
  type ProtoSchema,
  type ClientInfo,
  statusOf,
  SUCCESS,
} from './schema.js';
import { type ConsumersByClient, serveStream } from './stream.js';

/** For the one-way calls, whose empty response has no room for a status. */
const GRPC_STATUS_BY_FAULT: Partial<Record<Fault, grpcStatus>> = {
  overload: grpcStatus.RESOURCE_EXHAUSTED,
  denied: grpcStatus.PERMISSION_DENIED,
  invalid: grpcStatus.INVALID_ARGUMENT,
  tooLarge: grpcStatus.INVALID_ARGUMENT,
};

interface UnaryRequest {
  readonly call: ServerUnaryCall<object, object>;
  readonly request: object;
  readonly context: RequestContext;
  readonly sender: ClientInfo;
}

type UnaryResult = Parameters<Parameters<handleUnaryCall<object, object>>[1]>;

/** The three services, by name, in the spelling of one schema. */
export function servicesOf(
  deps: AdapterDependencies,
  schema: ProtoSchema,
): Record<string, UntypedServiceImplementation> {
  const { mesh, logger } = deps;
  const { limits } = mesh;
  const streams: ConsumersByClient = new Map();

  function unary(
    onFailure: (failure: AdapterFailure) => UnaryResult,
    run: (unary: UnaryRequest) => object | Promise<object>,
    requestOf = (message: object) => message,
  ): handleUnaryCall<object, object> {
    return (call, callback) => {
      const request = requestOf(call.request);
      const sender = schema.senderOf(request);
      identify(mesh, call, sender)
        .then((context) => run({ call, request, context, sender }))
        .then(
          (response) => callback(null, response),
          (error: unknown) => callback(...onFailure(failureOf(error, logger))),
        );
    };
  }
  const inResponse =
    (code: number) =>
    (failure: AdapterFailure): UnaryResult => [null, schema.response(statusOf(failure, code))];
  const inStatus = ({ fault, reason }: AdapterFailure): UnaryResult => [
    { code: GRPC_STATUS_BY_FAULT[fault] ?? grpcStatus.INTERNAL, details: reason },
  ];

  async function publish({ context, request }: UnaryRequest) {
    await new AdapterPublisher(mesh, context).publish(schema.eventIn(request, limits));
    return schema.response(SUCCESS);
  }

  const headOf = (batch: object) => (batch as EncodedBatch).head;
  async function publishBatch({ call, context }: UnaryRequest) {
    const batch = call.request as EncodedBatch;
    const events = schema.eventsIn(batch, limits);
    await new AdapterPublisher(mesh, context).publishBatch(batch.bytes, events);
    return schema.response(SUCCESS);
  }

  async function requestReply({ call, context, request, sender }: UnaryRequest) {
    const hangUp = new AbortController();
    if (call.cancelled) hangUp.abort();
    call.once('cancelled', () => hangUp.abort());
    const asked = schema.eventIn(request, limits);
    const reply = await new AdapterPublisher(mesh, context).request(
      asked,
      hangUp.signal,
      sender.ttlUnitMs,
    );
    // It counts until the call has ended.
    limitsOf(call).sendBuffer.hold({ byteLength: reply.length });
    return schema.messageOf(reply, asked.topic, request);
  }

  function consumersOf({ call, context, sender }: UnaryRequest) {
    return [...(streams.get(clientKeyOf(call, context, sender)) ?? [])];
  }

  async function subscribe({ context, request, sender }: UnaryRequest) {
    const { url, items } = schema.subscriptionIn(request);
    await subscribeWebhook(mesh, context, { group: sender.group, url }, items);
    return schema.response(SUCCESS);
  }

  async function unsubscribe(given: UnaryRequest) {
    const { url, items } = schema.subscriptionIn(given.request);
    const topics = items.map(({ topic }) => topic);
    if (url === '')
      await Promise.all(consumersOf(given).map((consumer) => consumer.unsubscribe(topics)));
    else await unsubscribeWebhook(mesh, given.context, { group: given.sender.group, url }, topics);
    return schema.response(SUCCESS);
  }

  /** It keeps nothing alive: events go only to a stream that is open, and wait for one otherwise. */
  function heartbeat(given: UnaryRequest) {
    const consumers = consumersOf(given);
    const isServed = (topic: string) => consumers.some((consumer) => consumer.has(topic));
    return schema.response(
      schema.streamedIn(given.request).every(isServed) ? SUCCESS : RESUBSCRIBE,
    );
  }

  return {
    PublisherService: {
      publish: unary(inResponse(FAILED.publish), publish),
      batchPublish: unary(inResponse(FAILED.batch), publishBatch, headOf),
      publishOneWay: unary(inStatus, publish),
      batchPublishOneWay: unary(inStatus, publishBatch, headOf),
      requestReply: unary(
        (failure) => [null, schema.noReply(statusOf(failure, FAILED.request))],
        requestReply,
      ),
    },
    ConsumerService: {
      subscribe: unary(inResponse(FAILED.subscribe), subscribe),
      unsubscribe: unary(inResponse(FAILED.unsubscribe), unsubscribe),
      subscribeStream: (call: ServerDuplexStream<object, object>) =>
        serveStream(deps, schema, streams, call),
    },
    HeartbeatService: { heartbeat: unary(inResponse(FAILED.heartbeat), heartbeat) },
  };
}
