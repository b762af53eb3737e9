import { fileURLToPath } from 'node:url';
import { Server, ServerCredentials, type ServiceDefinition } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { ignore } from '../../../lib/async.js';
import type { Adapter } from '../../listeners.js';
import type { AdapterDependencies } from '../common/dependencies.js';
import { splitBatch } from './batches.js';
import { limitCalls } from './call-limits.js';
import { cloudEventsSchema } from './cloudevents-schema.js';
import { messagesSchema } from './messages-schema.js';
import type { ProtoSchema } from './schema.js';
import { servicesOf } from './services.js';

const PROTO_FOLDER = new URL('../../../../../proto/', import.meta.url);
/** Calls on one connection. Past it, a client's further calls wait on its own side. */
const CALLS_MAX = 10_000;
/** Finds a host that has vanished, before more than its connection's buffers are written to it. */
const KEEP_ALIVE_MS = 30_000;

export function grpcAdapter(deps: AdapterDependencies): Adapter {
  const server = new Server({
    'grpc.enable_channelz': 0,
    'grpc.max_concurrent_streams': CALLS_MAX,
    'grpc.max_receive_message_length': deps.mesh.limits.bodyBytes,
    'grpc.keepalive_time_ms': KEEP_ALIVE_MS,
    'grpc.max_connection_idle_ms': deps.timeouts.idleMs,
    interceptors: [limitCalls(deps)],
  });
  for (const schema of [cloudEventsSchema, messagesSchema]) {
    const file = fileURLToPath(new URL(schema.file, PROTO_FOLDER));
    const definitions = loadSync(file, { longs: Number, enums: String });
    for (const [name, methods] of Object.entries(servicesOf(deps, schema)))
      server.addService(
        withEncodedBatches(
          definitions[`${schema.packageName}.${name}`] as ServiceDefinition,
          schema,
        ),
        methods,
      );
  }
  const injector = server.createConnectionInjector(ServerCredentials.createInsecure());
  return {
    alpn: 'h2',
    accept(socket) {
      // Half open, the connection of a client that has died would go on taking events.
      socket.allowHalfOpen = false;
      injector.injectConnection(socket);
    },
    stop: () => server.tryShutdown(ignore),
  };
}

function withEncodedBatches(service: ServiceDefinition, { itemField }: ProtoSchema) {
  const methods = Object.entries(service).map(([name, method]) => {
    const decode = method.requestDeserialize as (bytes: Buffer) => object;
    const requestDeserialize = (message: Buffer) => splitBatch(message, itemField, decode);
    return [name, name.startsWith('batch') ? { ...method, requestDeserialize } : method] as const;
  });
  return Object.fromEntries(methods);
}
