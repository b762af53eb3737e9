import { hash } from 'node:crypto';
import { crc32 } from 'node:zlib';
import { range } from '../../lib/collections.js';
import { messageOf } from '../../lib/errors.js';
import { isTransient, MeshError } from '../../model/errors.js';
import type { Nats } from '../../transport/nats/connection.js';
import { checkVersion } from '../ports/format.js';
import { callApi, failureOf, retryTransient, REASON } from './api.js';
import { Stream } from './stream.js';

/** The streams and their subjects. The messages in them carry versions of their own. */
export const LAYOUT_VERSION = 2;

const CREATE_TIMEOUT_MS = 5000;

export interface LayoutSettings {
  readonly cluster: string;
  /** By default three, or one on a server that stands alone. It counts when streams are created. */
  readonly replicas?: number;
  /** How many streams the actors are spread over. It cannot change. */
  readonly streams: number;
  /** Is awaited before the streams of an earlier release are changed. If it rejects, none is. */
  readonly beforeUpgrade?: () => Promise<void>;
}

/** As much of a stream's configuration as is read back. No limit is 0 or -1. */
interface StreamConfig {
  readonly name: string;
  readonly metadata?: Partial<Record<string, string>>;
  readonly max_age: number;
  readonly max_bytes: number;
  readonly max_msgs: number;
  readonly discard: 'old' | 'new';
  readonly persist_mode?: string;
}

/** A stream, and the prefix of the subjects that are used in it. */
export interface StreamLocation {
  readonly stream: Stream;
  readonly subject: string;
}

export interface Layout {
  readonly meta: StreamLocation;
  readonly wakes: StreamLocation;
  locationOf(actor: string): StreamLocation;
}

/** Where the meta stream repeats each message that it stores, under the bus's prefix. */
export const META_FEED = 'feed';

/** Users' names cannot be part of a subject, where dots and spaces have meanings. */
export function tokenOf(name: string): string {
  return hash('sha256', name, 'base64url').slice(0, 22);
}

/** Finds the mesh's streams, or creates them. None has a limit: retention must not drop a fence. */
export async function openLayout(
  nats: Nats,
  settings: LayoutSettings,
  deadlineMs: number,
  onLoss: (error: MeshError) => void,
): Promise<Layout> {
  const metadata = {
    actormesh_layout: String(LAYOUT_VERSION),
    actormesh_streams: String(settings.streams),
  };

  async function open(part: string, extra: object = {}): Promise<StreamLocation> {
    const name = `actormesh_${settings.cluster}_${part}`;
    const subject = `${nats.prefix}.${part}`;
    const config = {
      name,
      subjects: [`${subject}.>`],
      storage: 'file',
      num_replicas: settings.replicas ?? (nats.isClustered ? 3 : 1),
      allow_direct: true,
      metadata,
      ...extra,
    };
    const stored = await retryTransient(() => ensureStream(nats, config), deadlineMs).catch(
      (error: unknown) => {
        const cause = isTransient(error)
          ? `is JetStream on, with a quorum and enough servers for the replicas? (${messageOf(error)})`
          : messageOf(error);
        throw new MeshError('CANNOT_JOIN', `cannot open the JetStream stream ${name}; ${cause}`);
      },
    );
    checkKeepsMessages(stored);
    const found = stored.metadata ?? {};
    checkVersion(`the stream ${name}`, Number(found.actormesh_layout), LAYOUT_VERSION);
    if (found.actormesh_streams !== metadata.actormesh_streams) {
      throw new MeshError(
        'INVALID_CONFIG',
        `storage.nats.streams is ${settings.streams}, but this mesh was created with ${found.actormesh_streams ?? 'none'}`,
      );
    }
    // Layout 2 has checksums in its messages. Marking the stream keeps earlier releases out of it.
    if (Number(found.actormesh_layout) < LAYOUT_VERSION) {
      await settings.beforeUpgrade?.();
      const marked = { ...stored, metadata: { ...found, ...metadata } };
      await retryTransient(async () => {
        const { error } = await callApi(nats, `STREAM.UPDATE.${name}`, marked, CREATE_TIMEOUT_MS);
        if (error) throw failureOf(error);
      }, deadlineMs);
    }
    return { stream: new Stream(nats, name, onLoss), subject };
  }

  const republish = { src: `${nats.prefix}.meta.>`, dest: `${nats.prefix}.${META_FEED}.>` };
  const meta = await open('meta', { max_msgs_per_subject: 1, republish });
  const [wakes, data] = await Promise.all([
    open('wakes'),
    Promise.all(range(settings.streams).map((index) => open(`data${index}`))),
  ]);
  return {
    meta,
    wakes,
    locationOf(actor) {
      const { stream, subject } = data[crc32(actor) % data.length] ?? meta;
      return { stream, subject: `${subject}.${tokenOf(actor)}` };
    },
  };
}

async function ensureStream(nats: Nats, config: { name: string }): Promise<StreamConfig> {
  type Info = Record<'config', StreamConfig>;
  let response = await callApi<Info>(nats, `STREAM.INFO.${config.name}`, {});
  if (response.error?.err_code === REASON.noStream) {
    response = await callApi<Info>(nats, `STREAM.CREATE.${config.name}`, config, CREATE_TIMEOUT_MS);
  }
  const { error } = response;
  if (!error) return (response as Info).config;
  if (error.err_code === REASON.offOnServer || error.err_code === REASON.offForAccount) {
    throw new MeshError('CANNOT_JOIN', `${error.description}; start nats-server with -js`);
  }
  throw failureOf(error);
}

/** Somebody may have given the stream a limit since it was created. */
function checkKeepsMessages(config: StreamConfig): void {
  if (config.persist_mode === 'async') {
    throw new MeshError(
      'CANNOT_JOIN',
      `the JetStream stream ${config.name} has persist_mode async, so it confirms writes that are on no disk; let the mesh create its own streams`,
    );
  }
  const dropping =
    config.discard === 'old'
      ? (['max_age', 'max_bytes', 'max_msgs'] as const)
      : (['max_age'] as const);
  const limit = dropping.find((name) => config[name] > 0);
  if (!limit) return;
  throw new MeshError(
    'CANNOT_JOIN',
    `the JetStream stream ${config.name} has a ${limit}, by which it drops data that the mesh needs; remove that limit, and set retention on topics`,
  );
}
