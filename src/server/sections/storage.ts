import { z } from 'zod';
import { count, file, section, text, webUrl } from './fields.js';

const nats = z.strictObject({
  servers: z
    .array(text)
    .default([])
    .describe('`--nats`. URLs such as `nats://host:4222`, or `tls://host:4222` to insist on TLS.'),
  monitorUrls: z
    .array(webUrl)
    .default([])
    .describe(
      "Each server's monitoring port, such as `http://host:8222`, where a starting node [sees that it syncs each write](cluster.md#syncing).",
    ),
  verifySync: z
    .boolean()
    .default(true)
    .describe(
      'With `false` a node starts without that check, and a power cut may lose confirmed events.',
    ),
  cluster: z
    .string()
    .regex(/^[A-Za-z0-9-]{1,32}$/, 'must be 1 to 32 letters, digits or dashes')
    .default('default')
    .describe(
      'Names the mesh, so that several can share one NATS. Up to 32 letters, digits or dashes.',
    ),
  replicas: count
    .max(5)
    .optional()
    .describe(
      'Of each stream that is created, up to 5. By default 3, or 1 on a server that stands alone.',
    ),
  streams: count
    .max(256)
    .default(4)
    .describe(
      'The streams over which the actors are spread, up to 256. It is fixed once the mesh exists.',
    ),
  startTimeoutMs: count
    .default(60_000)
    .describe('How long a starting node waits for NATS and its streams.'),
  user: z.string().optional().describe('With `password`.'),
  password: z.string().optional().describe('With `user`.'),
  token: z.string().optional().describe('In place of a user and a password.'),
  credentialsFile: file.describe("A `.creds` file, with a user's JWT and seed."),
  tls: section(
    z.strictObject({
      caFile: file.describe(
        "The authority that signed the servers' certificates. Any `tls` setting insists on TLS.",
      ),
      certFile: file.describe("This node's certificate, if the servers ask for one."),
      keyFile: file.describe('Its key.'),
    }),
  ),
});

const kafka = z.strictObject({
  brokers: z
    .array(z.string().regex(/^(?:[\w.-]+|\[[\da-f:]+\])(?::\d{1,5})?$/i, 'must be host:port'))
    .min(1)
    .default(['127.0.0.1:9092'])
    .describe('Where to find Kafka, as `host:port`.'),
  replicationFactor: count
    .optional()
    .describe("Of the topics that the mesh creates. By default, Kafka's own."),
  tls: section(
    z.strictObject({
      enabled: z
        .boolean()
        .default(false)
        .describe("TLS with the system's authorities. Any of the files turns it on too."),
      caFile: file.describe("The authority of Kafka's certificates."),
      certFile: file.describe('A client certificate.'),
      keyFile: file.describe('Its key.'),
    }),
  ),
  sasl: z
    .strictObject({
      mechanism: z
        .enum(['PLAIN', 'SCRAM-SHA-256', 'SCRAM-SHA-512', 'OAUTHBEARER'])
        .default('PLAIN')
        .describe('Or `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`.'),
      username: text.optional().describe('For `PLAIN` and SCRAM.'),
      password: text.optional().describe('With `username`.'),
      token: text.optional().describe('For `OAUTHBEARER`.'),
    })
    .optional(),
});

const rocketmq = z.strictObject({
  nameServers: z
    .array(z.string().regex(/^(?:[\w.-]+|\[[\da-f:]+\]):\d{1,5}$/i, 'must be host:port'))
    .min(1)
    .default(['127.0.0.1:9876'])
    .describe("RocketMQ's name servers, as `host:port`."),
  cluster: text
    .optional()
    .describe('Where topics are created. It is needed if the name servers know several clusters.'),
  group: z
    .string()
    .regex(/^[\w|%-]{1,120}$/, 'must be up to 120 letters, digits or any of _|%-')
    .default('actormesh')
    .describe('The group in whose name the mesh writes and reads.'),
  accessKey: text.optional().describe('For brokers with an ACL.'),
  secretKey: text.optional().describe('With `accessKey`.'),
});

export const storage = z.strictObject({
  type: z
    .enum(['lmdb', 'jetstream', 'kafka', 'rocketmq'])
    .optional()
    .describe(
      '`lmdb`, `jetstream`, or [a broker](storage.md#brokers): `kafka` or `rocketmq`. By default it is `jetstream` if NATS servers are given, and else `lmdb`.',
    ),
  data: text
    .default('./data')
    .describe('`--data`. The data folder, created if it is missing. One server uses it at a time.'),
  minFreeBytes: z
    .int()
    .min(0)
    .default(256 * 1024 * 1024)
    .describe(
      'With less free disk than this (256 MiB), publishes get 507. Reads, acks and deletes go on.',
    ),
  retentionGraceMs: count
    .default(600_000)
    .describe(
      'How long retention waits for an event that was delivered and is unsettled, before it is dead-lettered.',
    ),
  nats: section(nats),
  kafka: section(kafka),
  rocketmq: section(rocketmq),
});
