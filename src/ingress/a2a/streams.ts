import { RequestMalformedError, UnsupportedOperationError } from '@a2a-js/sdk/errors';
import type { StreamEvent } from '../../model/agents/a2a.js';
import {
  isAtRest,
  isFinal,
  stateOfWire,
  type TaskState,
  type TaskUpdate,
  type TaskView,
  toStreamEvents,
} from '../../model/agents/task.js';
import { validFields } from '../../model/validate.js';
import type { A2aCall } from './call.js';
import { taskRequest } from './requests.js';
import { type SendResult, sendResultOf, showTask, submit } from './tasks.js';

export interface NumberedEvent<Event = SendResult | StreamEvent> {
  /** Its place among the task's events, from 1. It is sent as the SSE id. */
  readonly id: number;
  readonly event: Event;
  /** It is the change of state that ends the stream. */
  readonly isLast?: boolean;
}

/** A stream whose request has been accepted. It counts as a connection until its loop is left. */
export type NumberedEvents<Event = SendResult | StreamEvent> = AsyncIterable<NumberedEvent<Event>>;

/** The stream ends when the task ends or asks for input. */
export async function streamMessage(call: A2aCall, params: unknown): Promise<NumberedEvents> {
  const { view, configuration } = await submit(call, params);
  const event = sendResultOf(view, configuration.historyLength);
  const snapshot = { id: eventsOf(view, view.updates).length, event };
  return follow(call, view, [snapshot], snapshot.id, isAtRest);
}

/** It stays open while the task waits for input. With a Last-Event-ID it replays what was missed. */
export async function subscribe(call: A2aCall, params: unknown): Promise<NumberedEvents> {
  const { mesh, context, agent, lastEventId } = call;
  const { id, historyLength } = validFields(taskRequest, params);
  const view = await mesh.tasks.read(context, { id, agent });
  const past = eventsOf(view, view.updates);
  if (lastEventId !== undefined) {
    if (lastEventId > past.length)
      throw new RequestMalformedError('Last-Event-ID is past the last event of this task');
    const missed = past.map((event, index) => numbered(event, index + 1, isFinal));
    return follow(call, view, missed.slice(lastEventId), past.length, isFinal);
  }
  if (isFinal(view.state))
    throw new UnsupportedOperationError(`the task has ended as ${view.state}; get it instead`);
  const snapshot = { id: past.length, event: { task: showTask(view, historyLength) } };
  return follow(call, view, [snapshot], past.length, isFinal);
}

async function follow(
  { mesh, context, hangUp }: A2aCall,
  view: TaskView,
  opening: NumberedEvent[],
  eventsSoFar: number,
  endsAt: (state: TaskState) => boolean,
): Promise<NumberedEvents> {
  const over = new AbortController();
  const end = () => {
    hangUp.removeEventListener('abort', end);
    over.abort('the stream is over');
  };
  const following = endsAt(view.state)
    ? []
    : await mesh.tasks.follow(context, view, { signal: over.signal });
  hangUp.addEventListener('abort', end);
  if (hangUp.aborted) end();

  // What has been sent is not kept for as long as the stream lasts.
  const task = { ...view, updates: [] };
  return (async function* () {
    let id = eventsSoFar;
    try {
      yield* opening.splice(0);
      for await (const updates of following) {
        for (const event of eventsOf(task, updates)) {
          const next = numbered(event, ++id, endsAt);
          yield next;
          if (next.isLast) return;
        }
      }
    } finally {
      end();
    }
  })();
}

function eventsOf(view: TaskView, updates: readonly TaskUpdate[]): StreamEvent[] {
  return updates.flatMap((update) => toStreamEvents(view, update));
}

function numbered(
  event: StreamEvent,
  id: number,
  endsAt: (state: TaskState) => boolean,
): NumberedEvent {
  const state = 'statusUpdate' in event ? stateOfWire(event.statusUpdate.status.state) : undefined;
  return { id, event, isLast: state !== undefined && endsAt(state) };
}
