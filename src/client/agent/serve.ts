import { workOn } from '../../agents/task-runner.js';
import { toJson } from '../../lib/json/numbers.js';
import {
  type AgentOptions,
  INBOX_GROUP,
  inboxOf,
  OFFLINE_AFTER_MS,
} from '../../model/agents/agent.js';
import { MeshError } from '../../model/errors.js';
import { sendRequest } from '../http.js';
import { type ClientOptions, connect, DeadLetter } from '../index.js';
import { type ClientSettings, settingsOf } from '../settings.js';
import { type Executor, executorWork } from './executor.js';
import { type Handler, handlerWork } from './handler.js';
import { httpPort } from './http-port.js';

const HEARTBEAT_MS = OFFLINE_AFTER_MS / 3;

/** docs/agents.md describes each option. */
export interface ServeOptions extends ClientOptions {
  readonly name: string;
  readonly description?: string;
  /** Further fields of the agent's card, such as `skills`. */
  readonly card?: Readonly<Record<string, unknown>>;
  readonly mesh?: Omit<AgentOptions, 'headers'>;
  /** Tasks that it works on at once. */
  readonly concurrency?: number;
}

export interface RunningAgent {
  /** Resolves once it has stopped, for whatever reason. It never rejects. */
  readonly stopped: Promise<void>;
  /** Takes no more tasks, and waits for those that it is working on. */
  stop(): Promise<void>;
}

/** Registers an agent and serves its inbox. It opens no port. Resolves once it can be sent tasks. */
export async function serve(
  options: ServeOptions,
  handler: Handler | Executor,
): Promise<RunningAgent> {
  const { name, description, card, mesh, concurrency, signal } = options;
  const settings = settingsOf(options);
  const work = await workOf(handler, settings);
  const body = toJson({
    ...card,
    ...(description && { description }),
    name,
    url: undefined,
    mesh,
  });
  await sendRequest(settings, { path: '/a2a/agent-card', body, signal });

  const client = connect(options);
  // A task's lease runs from when it leaves the inbox, so none may wait here for a free handler.
  const inbox = { topic: inboxOf(name), group: INBOX_GROUP, concurrency, readAhead: false };
  const consumer = await client
    .consume(inbox, async ({ taskid, taskepoch }) => {
      if (typeof taskid !== 'string') throw new DeadLetter('it is no task: it has no taskid');
      await workOn(httpPort(settings, taskid, Number(taskepoch)), work, settings.clock);
    })
    .catch(async (error: unknown) => {
      await client.close();
      throw error;
    });

  const stopping = new AbortController();
  const beat = {
    path: '/a2a/heartbeat',
    body: JSON.stringify({ agentId: name }),
    retryForMs: HEARTBEAT_MS,
  };
  const beats = setInterval(() => {
    sendRequest(settings, { ...beat, signal: stopping.signal }).catch((error: unknown) => {
      if (error instanceof MeshError) settings.onError(error);
    });
  }, HEARTBEAT_MS);
  const stopped = consumer.stopped.then(() => {
    clearInterval(beats);
    stopping.abort();
    return client.close();
  });
  return { stopped, stop: () => consumer.stop().then(() => stopped) };
}

function workOf(handler: Handler | Partial<Executor> | undefined, settings: ClientSettings) {
  if (typeof handler === 'function') return handlerWork(handler, settings);
  if (typeof handler?.execute === 'function') return executorWork(handler as Executor, settings);
  throw new MeshError('INVALID_CONFIG', 'the handler must be a function or an AgentExecutor');
}
