import { deferred, ignore, unlessAborted } from '../../../lib/async.js';
import { entryOf } from '../../../lib/collections.js';
import type { Mesh, RequestContext, SendBuffer, TailEvent } from '../../../mesh/index.js';
import { clientIdOf } from './caller.js';
import type { PushLease } from './open-pushes.js';

/** Open pushes for each topic. It is small, so that a slow member leaves work for the others. */
export const WINDOW = 32;

const copies = new WeakMap<readonly TailEvent[], Buffer[]>();

/** Where one topic's events go. */
export interface FeedSink {
  readonly sendBuffer: SendBuffer;
  /** Whether the consumer listens, and its connection can take more. */
  isReady(): boolean;
  /** Whether it is ready and has less than a window open. */
  hasRoom(): boolean;
  /** Resolves once it has room. After an abort it gives up. */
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
  let waitingPages = 0;
  function pushAll(events: readonly TailEvent[]): void {
    for (const [index, { json }] of events.entries()) {
      if (waitingPages > 0 || !sink.hasRoom()) {
        pushed = pushLater(pushed, entryOf(copies, events, () => copyOf(events)).slice(index));
        return;
      }
      sink.push(json);
    }
  }
  async function pushLater(earlier: Promise<void>, texts: readonly Buffer[]): Promise<void> {
    const release = texts[0] && sink.sendBuffer.hold(texts[0].buffer);
    waitingPages += 1;
    await earlier;
    for (const json of texts) {
      await unlessAborted(sink.waitForRoom(signal), signal);
      if (signal.aborted) break;
      sink.push(json);
    }
    waitingPages -= 1;
    release?.();
  }
  const tailing = mesh.consuming.tail(
    context,
    { topic, from: 'latest', filters: [], decode: true, bookmark: undefined, signal },
    {
      mark: () => begun.resolve(),
      events: pushAll,
      gap: ignore,
      drained: () =>
        waitingPages === 0 && sink.hasRoom()
          ? undefined
          : pushed.then(() => sink.waitForRoom(signal)),
    },
  );
  await Promise.race([begun.promise, tailing]);
  const ended = tailing.catch(ignore).then(() => {
    if (!signal.aborted) sink.end();
  });
  return { refresh: ignore, close: () => (closing.abort(), ended) };
}

/** Puts the texts in one buffer of their own, since they are views of a much larger one. */
function copyOf(events: readonly TailEvent[]): Buffer[] {
  const all = Buffer.concat(events.map(({ json }) => json));
  let end = 0;
  return events.map(({ json }) => all.subarray(end, (end += json.length)));
}
