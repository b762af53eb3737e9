import { availableParallelism } from 'node:os';
import { z } from 'zod';
import { DEFAULT_TASK_SETTINGS } from '../actors/agents/setup.js';
import { definitionSchema } from '../model/connector.js';
import { OWN_REGISTRY } from '../model/framing.js';
import { gateRules, tenantName, token } from '../model/gate-rules.js';
import { DEFAULT_LIMITS } from '../model/limits.js';
import { DEFAULT_TOPIC_SETTINGS, PARTITIONS_MAX } from '../model/topic.js';
import { OUTCOMES } from '../security/gate/audit.js';

const count = z.int().min(1);

/** A section of whole numbers, with these defaults. */
const counts = <Name extends string>(defaults: Record<Name, number>) =>
  z.strictObject(
    Object.fromEntries(
      Object.entries<number>(defaults).map(([name, value]) => [name, count.default(value)]),
    ) as Record<Name, z.ZodDefault<typeof count>>,
  );

/** A section that is left empty in YAML reads as null. */
const section = <Schema extends z.ZodType>(schema: Schema) =>
  z.preprocess((value: z.input<Schema> | undefined) => value ?? {}, schema);

const origin = z
  .string()
  .refine(
    (value) => value === '*' || (URL.canParse(value) && new URL(value).origin === value),
    'must be * or an origin with no path, such as https://app.example.com',
  );

const text = z.string().min(1);
const file = text.optional();
const port = z.int().min(0).max(65_535);
const webUrl = z.url({ protocol: /^https?$/ });

const jwt = z.strictObject({
  secret: z.string().min(32).optional(),
  publicKeyFile: file,
  jwksUrl: webUrl.optional(),
  issuer: text.optional(),
  audience: text.optional(),
  principalClaim: text.default('sub'),
  tenantClaim: text.default('tenant'),
  rolesClaim: text.default('roles'),
  defaultTenant: tenantName.optional(),
});

const gate = gateRules.extend({
  adminToken: token.optional(),
  readOnlyToken: token.optional(),
  jwt: jwt.optional(),
  signature: section(
    z.strictObject({ secrets: z.array(text).default([]), coversData: z.boolean().default(false) }),
  ),
  audit: section(
    z.strictObject({
      file,
      topic: text.optional(),
      tenant: tenantName.default('system'),
      outcomes: z.array(z.enum(OUTCOMES)).default([...OUTCOMES]),
    }),
  ),
  allowedOrigins: z.array(origin).default([]),
  egressAllow: z.array(z.string()).default([]),
});

const nats = z.strictObject({
  servers: z.array(z.string().min(1)).default([]),
  cluster: z
    .string()
    .regex(/^[A-Za-z0-9-]{1,32}$/, 'must be 1 to 32 letters, digits or dashes')
    .default('default'),
  replicas: count.max(5).optional(),
  streams: count.max(256).default(4),
  startTimeoutMs: count.default(60_000),
  user: z.string().optional(),
  password: z.string().optional(),
  token: z.string().optional(),
  credentialsFile: file,
  tls: section(z.strictObject({ caFile: file, certFile: file, keyFile: file })),
});

const kafka = z.strictObject({
  brokers: z
    .array(z.string().regex(/^(?:[\w.-]+|\[[\da-f:]+\])(?::\d{1,5})?$/i, 'must be host:port'))
    .min(1)
    .default(['127.0.0.1:9092']),
  replicationFactor: count.optional(),
  tls: section(
    z.strictObject({
      enabled: z.boolean().default(false),
      caFile: file,
      certFile: file,
      keyFile: file,
    }),
  ),
  sasl: z
    .strictObject({
      mechanism: z
        .enum(['PLAIN', 'SCRAM-SHA-256', 'SCRAM-SHA-512', 'OAUTHBEARER'])
        .default('PLAIN'),
      username: text.optional(),
      password: text.optional(),
      token: text.optional(),
    })
    .optional(),
});

const rocketmq = z.strictObject({
  nameServers: z
    .array(z.string().regex(/^(?:[\w.-]+|\[[\da-f:]+\]):\d{1,5}$/i, 'must be host:port'))
    .min(1)
    .default(['127.0.0.1:9876']),
  cluster: text.optional(),
  group: z
    .string()
    .regex(/^[\w|%-]{1,120}$/, 'must be up to 120 letters, digits or any of _|%-')
    .default('actormesh'),
  accessKey: text.optional(),
  secretKey: text.optional(),
});

// One core is left to ingress, which cannot feed more than a few threads.
const threads = count.max(256).default(() => Math.max(1, Math.min(4, availableParallelism() - 1)));

const registry = z
  .strictObject({
    name: tenantName.refine((name) => name !== OWN_REGISTRY, "is the name of the mesh's own"),
    type: z.enum(['confluent', 'glue']).default('confluent'),
    url: webUrl
      .refine((url) => !/^[^/]*\/\/[^/]*@/.test(url), 'must not hold a user; set username')
      .optional(),
    username: text.optional(),
    password: text.optional(),
    token: token.optional(),
    subject: text.optional(),
    region: text.optional(),
  })
  .refine(({ type, url }) => type === 'glue' || url !== undefined, {
    path: ['url'],
    error: 'is needed',
  });

const framing = z.strictObject({
  threads,
  queue: count.default(256),
  heapMb: count.min(32).default(256),
  registries: z
    .array(registry)
    .refine(
      (all) => new Set(all.map(({ name }) => name)).size === all.length,
      'must differ in name',
    )
    .default([]),
});

const connector = z.strictObject({
  definitions: z
    .array(definitionSchema)
    .refine((all) => new Set(all.map(({ id }) => id)).size === all.length, 'must differ in id')
    .default([]),
  folder: file,
  workerId: text.optional(),
  host: text.default('127.0.0.1'),
  port: port.default(0),
  heartbeatMs: count.min(100).max(60_000).default(2000),
  maxBackoffMs: count.default(30_000),
  stuckAfterMs: count.min(1000).default(30_000),
  hungAfterMs: count.min(1000).default(300_000),
  heapMb: count.min(32).default(512),
});

/** docs/configuration.md describes each setting. */
export const settingsSchema = z.strictObject({
  runtime: section(
    z.strictObject({
      host: z.string().min(1).default('127.0.0.1'),
      port: port.default(10_105),
      adminPort: port.optional(),
      wsPort: port.optional(),
      tcpPort: port.optional(),
      grpcPort: port.optional(),
      legacyHttp: z.boolean().default(false),
      legacyTimeouts: section(counts({ helloMs: 10_000, idleMs: 120_000, workMs: 600_000 })),
      tls: section(
        z.strictObject({
          certFile: file,
          keyFile: file,
          caFile: file,
          requireClientCertificate: z.boolean().default(false),
        }),
      ),
      workers: threads,
      nodeId: z
        .string()
        .regex(/^[\w.-]{1,64}$/, 'must be 1 to 64 letters, digits, dots, dashes or underscores')
        .optional(),
      instanceUrl: z.url().optional(),
      logLevel: z.enum(['debug', 'info', 'warn', 'error', 'silent']).default('info'),
      logFormat: z.enum(['auto', 'json', 'pretty']).default('auto'),
      tracing: section(
        z.strictObject({
          endpoint: webUrl.optional(),
          sampleRatio: z.number().min(0).max(1).default(1),
          serviceName: text.default('actormesh'),
        }),
      ),
      autoCreate: z.boolean().default(true),
      askTimeoutMs: count.default(10_000),
      graceMs: count.min(300).default(1500),
      stuckAfterMs: count.min(100).default(5000),
      passivateAfterMs: count.default(150_000),
      topicDefaults: section(
        z.strictObject({
          partitions: count.max(PARTITIONS_MAX).default(DEFAULT_TOPIC_SETTINGS.partitions),
          retentionMs: count.nullable().default(DEFAULT_TOPIC_SETTINGS.retentionMs),
          retentionBytes: count.nullable().default(DEFAULT_TOPIC_SETTINGS.retentionBytes),
        }),
      ),
      limits: section(counts(DEFAULT_LIMITS)),
      tasks: section(counts(DEFAULT_TASK_SETTINGS)),
      framing: section(framing),
    }),
  ),
  storage: section(
    z.strictObject({
      type: z.enum(['lmdb', 'jetstream', 'kafka', 'rocketmq']).optional(),
      data: z.string().min(1).default('./data'),
      minFreeBytes: z
        .int()
        .min(0)
        .default(256 * 1024 * 1024),
      retentionGraceMs: count.default(600_000),
      nats: section(nats),
      kafka: section(kafka),
      rocketmq: section(rocketmq),
    }),
  ),
  security: section(z.strictObject({ gate: section(gate) })),
  connector: section(connector),
});

export type Settings = z.output<typeof settingsSchema>;

type DeepPartial<T> = T extends readonly (infer Item)[]
  ? readonly DeepPartial<Item>[]
  : { [Key in keyof T]?: DeepPartial<T[Key]> };

/** The sections of the config file. */
export type Sections = DeepPartial<Settings>;
