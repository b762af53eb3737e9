import { availableParallelism } from 'node:os';
import { z } from 'zod';
import { DEFAULT_LIMITS, type Limits } from '../model/limits.js';
import { DEFAULT_TOPIC_SETTINGS, PARTITIONS_MAX } from '../model/topic.js';

const count = z.int().min(1);

const limits = z.strictObject(
  Object.fromEntries(
    Object.entries<number>({ ...DEFAULT_LIMITS }).map(([name, value]) => [
      name,
      count.default(value),
    ]),
  ) as Record<keyof Limits, z.ZodDefault<typeof count>>,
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

const file = z.string().min(1).optional();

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

/** docs/configuration.md describes each setting. */
export const settingsSchema = z.strictObject({
  runtime: section(
    z.strictObject({
      host: z.string().min(1).default('127.0.0.1'),
      port: z.int().min(0).max(65_535).default(10_105),
      // One core is left to ingress, which cannot feed more than a few workers.
      workers: count.max(256).default(() => Math.max(1, Math.min(4, availableParallelism() - 1))),
      nodeId: z
        .string()
        .regex(/^[\w.-]{1,64}$/, 'must be 1 to 64 letters, digits, dots, dashes or underscores')
        .optional(),
      instanceUrl: z.url().optional(),
      logLevel: z.enum(['debug', 'info', 'warn', 'error', 'silent']).default('info'),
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
      limits: section(limits),
    }),
  ),
  storage: section(
    z.strictObject({
      type: z.enum(['lmdb', 'jetstream']).optional(),
      data: z.string().min(1).default('./data'),
      minFreeBytes: z
        .int()
        .min(0)
        .default(256 * 1024 * 1024),
      retentionGraceMs: count.default(600_000),
      nats: section(nats),
    }),
  ),
  security: section(
    z.strictObject({
      gate: section(
        z.strictObject({
          adminToken: z
            .string()
            .regex(/^[!-~]+$/, 'must be printable ASCII without spaces')
            .optional(),
          allowedOrigins: z.array(origin).default([]),
          egressAllow: z.array(z.string()).default([]),
        }),
      ),
    }),
  ),
  connector: section(z.strictObject({})),
});

export type Settings = z.output<typeof settingsSchema>;

type DeepPartial<T> = T extends readonly unknown[] ? T : { [Key in keyof T]?: DeepPartial<T[Key]> };

/** The sections of the config file. */
export type Sections = DeepPartial<Settings>;
