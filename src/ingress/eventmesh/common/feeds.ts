import { deferred, ignore } from '../../../lib/async.js';
import type { Mesh, RequestContext } from '../../../mesh/index.js';
import { clientIdOf } from './caller.js';
import type { PushLease } from './open-pushes.js';

/** Open pushes for each topic. It is small, so that a slow member leaves work for the others. */
export const WINDOW = 32;

/** Where one topic's events go. */
export interface FeedSink {
  /** Whether the consumer listens, and its connection can take more. */
  isReady(): boolean;
  /** Resolves once it is ready and has less than a window open. After an abort it gives up. */
  waitForRoom(signal: AbortSignal): Promise<void>;
  push(json: Uint8Array, lease?: PushLease): void;
  /** The mesh has ended the feed: it is stopping, or the caller may no longer read. */
  end(): void;
}

export interface Feed {
  /** Call it when the sink may have become ready. */
  refresh(): void;
  /** With `blame`, each delivery that is still open uses an attempt. */
  close(blame: boolean): Promise<void>;
}

/** A member's share of a durable group, which keeps its events while no member is connected. */
export async function joinGroup(
  mesh: Mesh,
  context: RequestContext,
  { group, topic }: { group: string; topic: string },
  sink: FeedSink,
): Promise<Feed> {
  const clientId = clientIdOf(context, group, topic);
  await mesh.subscribing.subscribe(context, {
    clientId,
    topic,
    group,
    mode: 'LOAD_BALANCE',
    options: {},
  });
  const grant = await mesh.consuming.connect(context, clientId);
  try {
    const stream = await mesh.consuming.openStream(grant, {
      usesCredit: true,
      window: () => (sink.isReady() ? WINDOW : 0),
      deliver({ source, deliveries }) {
        const lengthMs = source.subscription.options.ackTimeoutMs;
        for (const { json, deliveryId } of deliveries) sink.push(json, { deliveryId, lengthMs });
      },
      end: () => sink.end(),
    });
    return {
      refresh: () => stream.refresh(),
      close: (blame) => stream.close(blame).finally(() => grant.release()),
    };
  } catch (error) {
    grant.release();
    throw error;
  }
}

/** A broadcast is for those who are connected, so it is a tail: nothing is left if a node dies. */
export async function followBroadcast(
  mesh: Mesh,
  context: RequestContext,
  topic: string,
  sink: FeedSink,
): Promise<Feed> {
  const closing = new AbortController();
  const { signal } = closing;
  const begun = deferred();
  let pushed = Promise.resolve();
  async function pushAll(earlier: Promise<void>, events: readonly { json: Uint8Array }[]) {
    await earlier;
    for (const { json } of events) {
      await sink.waitForRoom(signal);
      if (signal.aborted) return;
      sink.push(json);
    }
  }
  const tailing = mesh.consuming.tail(
    context,
    { topic, from: 'latest', filters: [], decode: true, bookmark: undefined, signal },
    {
      mark: () => begun.resolve(),
      events: (events) => void (pushed = pushAll(pushed, events)),
      gap: ignore,
      drained: () => pushed,
    },
  );
  await Promise.race([begun.promise, tailing]);
  const ended = tailing.catch(ignore).then(() => {
    if (!signal.aborted) sink.end();
  });
  return { refresh: ignore, close: () => (closing.abort(), ended) };
}
