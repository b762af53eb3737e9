import { backoffMs, sleep } from '../../../lib/clock.js';
import { groupBy } from '../../../lib/collections.js';
import { causeOf } from '../../../lib/logger.js';
import { hasCode, type MeshError } from '../../../model/errors.js';
import type { MeshEvent } from '../../../model/event/index.js';
import type { Topic } from '../../../model/topic.js';
import type { ActorContext } from '../../runtime/actor.js';
import { type EventMessage, partitionAddress } from '../protocol.js';
import { partitionOf } from '../topic.js';

const RETRY_MS = 20;
const RETRY_MS_MAX = 1000;

/** Events that have fired. However often it is sent, each event goes with the same sequence. */
export interface NumberedBatch {
  readonly events: readonly MeshEvent[];
  /** On a broker that of the first event, and the others have the next ones. */
  readonly sequence: number;
  /** For each partition that has refused an event, the index of the last one that it refused. */
  readonly refused: Readonly<Record<number, number>>;
}

export interface Refusal {
  readonly partition: number;
  readonly index: number;
  readonly error: MeshError;
}

/**
 * Mails a batch straight to its partitions, which drop a repeat by its sequence. It waits out any
 * outage, unless the signal aborts. A partition gets nothing after an event that it refuses, since a
 * later sequence would make a repeat of that event look as if it had been stored.
 */
export async function sendBatch(
  { ask, clock, fence, logger }: ActorContext,
  topic: Topic,
  { events, sequence, refused }: NumberedBatch,
  signal: AbortSignal,
): Promise<Refusal[]> {
  const messageOf = (indexes: readonly number[]): EventMessage => ({
    sender: fence.actor,
    sequence: sequence + (topic.inBroker ? (indexes[0] ?? 0) : 0),
    body: indexes.map((index) => ({ ...(events[index] as MeshEvent), isNoRetry: true })),
  });

  /** Resolves to the error if the partition's broker will not take the messages. */
  async function send(partition: number, messages: EventMessage[]): Promise<MeshError | undefined> {
    for (let failures = 1; !signal.aborted; failures++) {
      try {
        await ask(partitionAddress(topic, partition), 'mail', messages);
        break;
      } catch (error) {
        if (topic.inBroker && hasCode(error, 'INVALID_EVENT', 'EVENT_TOO_LARGE')) return error;
        if (failures === 2 && !hasCode(error, 'TOPIC_NOT_FOUND'))
          logger.warn({ actor: fence.actor, cause: causeOf(error) }, 'due events are delayed');
        await sleep(clock, backoffMs(failures, RETRY_MS, RETRY_MS_MAX), signal);
      }
    }
    return undefined;
  }

  async function sendShare(partition: number, indexes: number[]): Promise<Refusal[]> {
    const lastRefused = refused[partition] ?? -1;
    if (lastRefused < 0) {
      // A broker may refuse one event for good, so there each has a message of its own.
      const groups = topic.inBroker ? indexes.map((index) => [index]) : [indexes];
      if (!(await send(partition, groups.map(messageOf)))) return [];
    }
    for (const index of indexes.filter((own) => own > lastRefused)) {
      const error = await send(partition, [messageOf([index])]);
      if (error) return [{ partition, index, error }];
    }
    return [];
  }

  const shares = groupBy(events.keys(), (index) => partitionOf(events[index] as MeshEvent, topic));
  const refusals = Array.from(shares, ([partition, indexes]) => sendShare(partition, indexes));
  return (await Promise.all(refusals)).flat();
}
