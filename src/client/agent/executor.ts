import type { AgentExecutionEvent, AgentExecutor } from '@a2a-js/sdk/server';
import type { Work } from '../../agents/task-runner.js';
import { deferred, ignore } from '../../lib/async.js';
import { messageOf } from '../../lib/errors.js';
import { restoreNumbers } from '../../lib/json/numbers.js';
import { type AgentEvent, changesOf } from '../../model/agents/from-a2a.js';
import type { ClientSettings } from '../settings.js';

/** An `AgentExecutor` of `@a2a-js/sdk` 1.x. */
export type Executor = AgentExecutor;

export async function executorWork(executor: Executor, { clock }: ClientSettings): Promise<Work> {
  const [{ SendMessageRequest, StreamResponse, Task }, sdk] = await Promise.all([
    import('@a2a-js/sdk'),
    import('@a2a-js/sdk/server'),
  ]);
  const toWire = ({ kind, data }: AgentExecutionEvent) =>
    StreamResponse.toJSON({ payload: { $case: kind, value: data } as never }) as AgentEvent;

  return {
    opening: [],
    async *run({ task, turn, request }, signal) {
      const { message, metadata, acceptedOutputModes } = request;
      const context = new sdk.RequestContext(
        SendMessageRequest.fromJSON({ message, metadata, configuration: { acceptedOutputModes } }),
        task.id,
        task.contextId,
        new sdk.ServerCallContext(),
        turn > 1 ? Task.fromJSON(task) : undefined,
      );
      // The context has made its own copy of the request.
      restoreNumbers(context.request);
      const bus = new sdk.DefaultExecutionEventBus();
      const events: AgentEvent[] = [];
      let changed = deferred();
      bus.on('event', (event) => {
        events.push(toWire(event));
        changed.resolve();
      });
      const outcome: { error?: Error; isFinished?: boolean } = {};
      signal.addEventListener('abort', () => {
        if (outcome.error ?? outcome.isFinished) return;
        // The task is no longer ours, so the result of the cancellation does not matter.
        Promise.resolve()
          .then(() => executor.cancelTask(task.id, bus))
          .catch(ignore);
        changed.resolve();
      });
      const end = (ending: typeof outcome) => {
        Object.assign(outcome, ending);
        changed.resolve();
      };
      bus.on('finished', () => end({ isFinished: true }));
      Promise.resolve()
        .then(() => executor.execute(context, bus))
        .then(
          () => end({ isFinished: true }),
          (error: unknown) => end({ error: new Error(messageOf(error ?? 'the executor failed')) }),
        );

      while (!signal.aborted) {
        await changed.promise;
        changed = deferred();
        while (events.length > 0)
          yield* changesOf(events.shift() as AgentEvent, () => clock.randomId());
        if (outcome.error) throw outcome.error;
        if (outcome.isFinished) return;
      }
    },
  };
}
