import { once } from 'node:events';
import { connect as connectHttp2 } from 'node:http2';
import { connect } from 'node:net';
import { fileURLToPath } from 'node:url';
import type { ServiceDefinition } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { Pool } from 'undici';
import type { BenchEvent } from '../../src/cli/bench/events.js';
import { backlogOf, subscribe } from '../../src/cli/bench/mesh-session.js';
import { encodeFrame, FrameReader } from '../../src/ingress/eventmesh/tcp/codec.js';
import { type Deferred, deferred } from '../../src/lib/async.js';
import { apiAt, serve } from './actormesh.js';
import type { System } from './system.js';

// Publishers over EventMesh's older protocols. The backlog that follows shows that all was stored.

const PROTO = fileURLToPath(new URL('../../../proto/eventmesh-cloudevents.proto', import.meta.url));
const HOST = '127.0.0.1';

interface Publisher {
  publish(event: BenchEvent & { subject: string }): Promise<unknown>;
  close(): unknown;
}

function adapter(
  name: string,
  flags: string[],
  open: (url: string, port: number) => Publisher | Promise<Publisher>,
): System {
  return {
    name,
    start: (folder) => serve(folder, ...flags),
    async open(address, topic) {
      const [url = '', port] = address.split(' ');
      const api = apiAt(url);
      const subscription = await subscribe(api, { topic, group: 'bench', clientId: topic });
      const publisher = await open(url, Number(port));
      const onlyPublishes = () => Promise.reject(new Error(`${name} only publishes`));
      return {
        copies: 1,
        publish: (events) =>
          Promise.all(events.map((event) => publisher.publish({ ...event, subject: topic }))),
        consume: onlyPublishes,
        finish: onlyPublishes,
        backlog: () => backlogOf(api, subscription),
        async close() {
          await publisher.close();
        },
      };
    },
  };
}

export const overTcp = adapter('tcp', ['--tcp-port', '0'], async (_url, port) => {
  const socket = connect({ host: HOST, port, noDelay: true });
  await once(socket, 'connect');
  const reader = new FrameReader();
  const waiting = new Map<unknown, Deferred<void>>();
  socket.on('data', (chunk: Buffer) => {
    for (const { header } of reader.read(chunk)) {
      waiting.get(header.seq)?.resolve();
      waiting.delete(header.seq);
    }
  });
  let serial = 0;
  function ask(cmd: string, body: object): Promise<void> {
    const [seq, answer] = [String(++serial), deferred()];
    waiting.set(seq, answer);
    const header = { cmd, code: 0, seq, properties: { protocoltype: 'cloudevents' } };
    socket.write(encodeFrame('current', header, JSON.stringify(body)));
    return answer.promise;
  }
  await ask('HELLO_REQUEST', { version: '2.0', group: 'bench', purpose: 'pub' });
  return { publish: (event) => ask('ASYNC_MESSAGE_TO_SERVER', event), close: () => socket.end() };
});

export const overForms = adapter('legacy http', ['--legacy-http'], (url) => {
  const pool = new Pool(url);
  const headers = { code: '104', protocoltype: 'cloudevents' };
  return {
    async publish(event) {
      const body = `producergroup=bench&content=${encodeURIComponent(JSON.stringify(event))}`;
      return (await pool.request({ path: '/', method: 'POST', headers, body })).body.json();
    },
    close: () => pool.close(),
  };
});

/** Over Node's own HTTP/2, since the client of @grpc/grpc-js takes as much CPU as the server does. */
export const overGrpc = adapter('grpc', ['--grpc-port', '0'], (_url, port) => {
  const service = loadSync(PROTO)['org.apache.eventmesh.cloudevents.v1.PublisherService'];
  const { path, requestSerialize } = (service as ServiceDefinition)
    .publish as ServiceDefinition[string];
  const session = connectHttp2(`http://${HOST}:${port}`);
  const headers = {
    ':method': 'POST',
    ':path': path,
    'content-type': 'application/grpc',
    te: 'trailers',
  };
  return {
    publish({ id, source, type, specversion: specVersion, data, ...rest }) {
      const attributes = Object.fromEntries(
        Object.entries(rest).map(([name, ceString]) => [name, { ceString }]),
      );
      const message = requestSerialize({
        id,
        source,
        type,
        specVersion,
        attributes,
        textData: JSON.stringify(data),
      });
      const prefix = Buffer.alloc(5);
      prefix.writeUInt32BE(message.length, 1);
      return once(
        session
          .request(headers)
          .end(Buffer.concat([prefix, message]))
          .resume(),
        'close',
      );
    },
    close: () => session.close(),
  };
});
