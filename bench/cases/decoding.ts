import assert from 'node:assert/strict';
import {
  AvroDeserializer,
  type Client,
  ProtobufDeserializer,
  SchemaRegistryClient,
  SerdeType,
} from '@confluentinc/schemaregistry';
import avsc, { type Schema } from 'avsc';
import protobuf from 'protobufjs';
import descriptor from 'protobufjs/ext/descriptor.js';
import { FrameDecoder } from '../../src/framing/frames/index.js';
import { catalog, type Format } from '../../src/framing/index.js';
import { type Case, type Figures, record } from './case.js';

type Decode = (frame: Buffer) => Promise<unknown>;

interface Dataset {
  readonly format: Format;
  readonly schema: string;
  /** The schema as the registry hands it to the official client. */
  readonly registered: string;
  /** What follows the schema's id. */
  readonly body: Uint8Array;
  official(registry: Client): { deserialize(topic: string, frame: Buffer): Promise<unknown> };
}

const ORDER = {
  id: 'order-2f6c1a9e-77b0-4c1d-9f3a-5e8d0b6c4a21',
  customer: 'customer-000482913',
  note: 'Leave it with the neighbour on the second floor if nobody answers the door.',
  isGift: true,
  total: 149.85,
  lines: [1, 2, 3, 4, 5].map((at) => ({ sku: `sku-0000${at}-blue-large`, count: at, price: 9.99 })),
};

function avroDataset(): Dataset {
  const recordOf = (name: string, fields: Record<string, unknown>) => ({
    type: 'record',
    name,
    fields: Object.entries(fields).map(([name, type]) => ({ name, type })),
  });
  const items = recordOf('Line', { sku: 'string', count: 'int', price: 'double' });
  const schema = JSON.stringify(
    recordOf('Order', {
      id: 'string',
      customer: 'string',
      note: 'string',
      isGift: 'boolean',
      total: 'double',
      lines: { type: 'array', items },
    }),
  );
  return {
    format: 'AVRO',
    schema,
    registered: schema,
    body: avsc.Type.forSchema(JSON.parse(schema) as Schema).toBuffer(ORDER),
    official: (registry) => new AvroDeserializer(registry, SerdeType.VALUE, {}),
  };
}

function protobufDataset(): Dataset {
  const schema = `syntax = "proto3"; package shop;
    message Order { string id = 1; string customer = 2; string note = 3; bool isGift = 4; double total = 5; repeated Line lines = 6; }
    message Line { string sku = 1; int32 count = 2; double price = 3; }`;
  const { root } = protobuf.parse(schema);
  const [file = {}] = root.resolveAll().root.toDescriptor('proto3').file;
  return {
    format: 'PROTOBUF',
    schema,
    registered: Buffer.from(descriptor.FileDescriptorProto.encode(file).finish()).toString(
      'base64',
    ),
    body: Buffer.concat([Buffer.of(0), root.lookupType('Order').encode(ORDER).finish()]),
    official: (registry) => new ProtobufDeserializer(registry, SerdeType.VALUE, {}),
  };
}

async function rateOf(decode: Decode, frame: Buffer, seconds: number): Promise<number> {
  const startMs = performance.now();
  let count = 0;
  while (performance.now() - startMs < seconds * 1000) {
    for (let left = 100; left > 0; left--, count++) await decode(frame);
  }
  return (count * 1000) / (performance.now() - startMs);
}

export const decoding: Case = {
  name: 'decoding',
  systems: [],
  describe: () => 'A Confluent frame of about 300 bytes, on one thread, with its schema known.',

  async run({ warmUps, rounds, seconds }) {
    const figures: Record<'actormesh' | 'confluent', Figures> = { actormesh: {}, confluent: {} };
    for (const sample of [avroDataset(), protobufDataset()]) {
      const { format, schema, registered, body } = sample;
      const registry = SchemaRegistryClient.newClient({ baseURLs: ['mock://'] });
      const id = await registry.register(
        'orders-value',
        { schemaType: format, schema: registered },
        false,
      );
      const frame = Buffer.concat([Buffer.of(0, 0, 0, 0, id), body]);
      const ours = new FrameDecoder({
        mode: 'confluent',
        format,
        resolver: catalog([{ id, format, schema }]),
      });
      const theirs = sample.official(registry);
      const seats: [Figures, Decode][] = [
        [figures.actormesh, async (bytes) => (await ours.decode(bytes))?.value],
        [figures.confluent, (bytes) => theirs.deserialize('orders', bytes)],
      ];
      for (const [, decode] of seats) {
        const text = JSON.stringify(await decode(frame), (key, value: unknown) =>
          key === '$typeName' ? undefined : value,
        );
        assert.deepEqual(JSON.parse(text), ORDER);
      }
      for (let round = -warmUps; round < rounds; round++) {
        for (const [samples, decode] of round % 2 === 0 ? seats : seats.toReversed()) {
          const rate = await rateOf(decode, frame, seconds);
          if (round >= 0)
            record(samples, { [`${format}, ${frame.length} bytes, records/s`]: rate });
        }
      }
    }
    return new Map(Object.entries(figures));
  },
};
