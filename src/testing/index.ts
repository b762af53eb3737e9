import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { StandardSchemaV1 } from '@standard-schema/spec';
import { timeOf } from '../client/delay.js';
import { type Client, type ClientOptions, connect } from '../client/index.js';
import { type ClientActivity, clientObservers } from '../client/observers.js';
import { countOf } from '../client/settings.js';
import type { AnyTopics, InputsOf, OutputsOf } from '../client/topics.js';
import { invalidConfig, MeshError } from '../model/errors.js';
import { createServerOn, type Server } from '../server/server.js';
import type { Sections } from '../server/settings.js';
import { Controller } from './controller.js';

const TIMEOUT_MS = 10_000;
const HANDLER_WAIT_MS = 1000;

/** docs/testing.md describes each option. The others are those of the mesh's client. */
export interface TestMeshOptions<Topics = AnyTopics> extends Omit<ClientOptions<Topics>, 'url'> {
  readonly settings?: Sections;
  readonly startAt?: Date | string;
  readonly timeoutMs?: number;
  readonly handlerWaitMs?: number;
}

export interface TestMesh<Topics = AnyTopics, Inputs = Topics> {
  readonly url: string;
  readonly adminToken: string;
  readonly client: Client<Topics, Inputs>;
  /** The mesh's time, in milliseconds since the epoch. */
  now(): number;
  /** Moves the mesh's time forward. All that comes due on the way happens, in order. */
  advance(ms: number): Promise<void>;
  /** Resolves when nothing is left that could happen without time passing. */
  idle(options?: { readonly timeoutMs?: number }): Promise<void>;
  /** Closes its clients, stops it and deletes its data. */
  close(): Promise<void>;
  [Symbol.asyncDispose](): Promise<void>;
}

/** Starts a real mesh for one test, in a temporary folder and on a free loopback port. */
export function createTestMesh<Given extends Record<string, StandardSchemaV1>>(
  options: TestMeshOptions & { readonly schemas: Given },
): Promise<TestMesh<OutputsOf<Given>, InputsOf<Given>>>;
export function createTestMesh<Topics = AnyTopics>(
  options?: TestMeshOptions<NoInfer<Topics>>,
): Promise<TestMesh<Topics>>;
export async function createTestMesh(options: TestMeshOptions = {}): Promise<TestMesh> {
  const { settings, startAt, timeoutMs, handlerWaitMs, ...clientOptions } = options;
  const controller = new Controller(startAtMsOf(startAt), {
    timeoutMs: countOf(timeoutMs ?? TIMEOUT_MS, 'timeoutMs'),
    handlerWaitMs: countOf(handlerWaitMs ?? HANDLER_WAIT_MS, 'handlerWaitMs'),
  });
  const data = await mkdtemp(join(tmpdir(), 'actormesh-test-'));
  let server: Server | undefined;
  let closing: Promise<void> | undefined;
  const observe = (client: ClientActivity) => {
    if (server && client.urls.includes(server.url)) controller.noteClient(client);
  };
  async function stop(): Promise<void> {
    clientObservers.delete(observe);
    const failure = await controller.closeClients();
    try {
      await server?.close();
    } finally {
      await rm(data, { recursive: true, force: true });
    }
    if (failure) throw failure;
  }
  const close = () => (closing ??= stop());
  const checkOpen = () => {
    if (closing) throw new MeshError('INVALID_REQUEST', 'this test mesh is closed');
  };

  try {
    server = await startServer(controller, data, settings);
    clientObservers.add(observe);
    return {
      url: server.url,
      adminToken: server.adminToken ?? '',
      client: connect({ ...clientOptions, url: server.url }),
      now: () => controller.time.now(),
      async advance(ms) {
        checkOpen();
        if (!(Number.isFinite(ms) && ms >= 0))
          throw new MeshError(
            'INVALID_REQUEST',
            'advance takes a number of milliseconds, at least 0',
          );
        await controller.advance(ms);
      },
      async idle({ timeoutMs: ownMs } = {}) {
        checkOpen();
        await controller.idle(ownMs === undefined ? undefined : countOf(ownMs, 'timeoutMs'));
      },
      close,
      [Symbol.asyncDispose]: close,
    };
  } catch (error) {
    await close();
    throw error;
  }
}

/** It reads no variables and joins no cluster, so a test can never reach a real mesh's data. */
function startServer(controller: Controller, data: string, settings: Sections = {}) {
  const runtime = { logLevel: 'error', ...settings.runtime } as const;
  return createServerOn(
    controller.startThread,
    { ...settings, runtime, host: '127.0.0.1', port: 0, workers: 1, data, nats: [] },
    { environment: {}, wrapStorage: controller.noteStorage },
  );
}

function startAtMsOf(startAt: Date | string | undefined): number {
  // Both clocks round down, and the mesh's must not be behind the test's own.
  if (startAt === undefined) return Date.now() + 1;
  const atMs = Date.parse(timeOf(startAt, 'startAt'));
  if (Number.isNaN(atMs)) throw invalidConfig('startAt must be a Date, or a time in RFC 3339');
  return atMs;
}
