import { withinWait } from '../actors/runtime/within-wait.js';
import { sessionAddress } from '../actors/tasks/session.js';
import { lengthOf } from '../actors/tasks/settings.js';
import { toBatches } from '../actors/topics/log/batch.js';
import { liteAddress } from '../actors/topics/protocol.js';
import type { FullDisk } from '../delivery/full-disk.js';
import { PARK_MS } from '../delivery/puller.js';
import { ignore, unlessAborted } from '../lib/async.js';
import type { Clock } from '../lib/clock.js';
import { inboxOf, TURN_LITE_PREFIX } from '../model/agents/agent.js';
import type { MeshEvent } from '../model/event/index.js';
import { checkLabel } from '../model/names.js';
import type { RequestContext } from '../security/gate/index.js';
import type { AgentDependencies } from './dependencies.js';
import { agentNotFound } from './registry.js';
import { callerOf, pauseIfTransient } from './tasks.js';

const TAKE_MAX = 100;

export interface SessionTurn {
  /** The event for the agent, given `<parent>#<lite>`, where its answer must go. */
  readonly promptOf: (replyTo: string) => MeshEvent;
  readonly timeoutMs: number;
  /** Aborts when the caller has gone. */
  readonly signal: AbortSignal;
}

/** The id of an opened session begins with its agent's name. */
export const agentOfSession = (id: string) => id.slice(0, Math.max(0, id.indexOf(':')));

export function checkedSessionAddress({ tenant }: RequestContext, id: string) {
  checkLabel(id, 'the session id');
  return sessionAddress(tenant, id);
}

/** Stores the prompt, and resolves to the events of the answer, which end at the time-out. */
export async function sendPrompt(
  deps: AgentDependencies & { fullDisk: FullDisk },
  context: RequestContext,
  id: string,
  { promptOf, timeoutMs, signal }: SessionTurn,
) {
  const { node, clock, registry, fullDisk } = deps;
  const { tenant } = context;
  const agent = agentOfSession(id);
  const topic = inboxOf(agent);
  // One for each turn, so that a late answer cannot get into the next.
  const lite = `${TURN_LITE_PREFIX}${clock.randomId()}${clock.randomId()}`;
  const answers = liteAddress(tenant, topic, lite);
  const deadlineMs = clock.now() + timeoutMs;
  const prompt = { ...promptOf(`${topic}#${lite}`), expiresAtMs: deadlineMs };
  await node.ask(checkedSessionAddress(context, id), 'prompt', {
    caller: callerOf(context),
    timeoutMs,
  });
  if (!(await registry.find(tenant, agent))?.sessions) throw agentNotFound(agent);
  await fullDisk.check(context);
  const batches = toBatches([prompt]);
  await node.ask(liteAddress(tenant, topic, `agent.${agent}`), 'append', { batches });

  let after: string | undefined;
  const next = async () => {
    const waitMs = Math.min(PARK_MS, deadlineMs - clock.now());
    if (waitMs <= 0) return null;
    // Each take confirms the one before, so an answer that is lost between nodes comes again.
    const page = await node.ask(answers, 'take', { max: TAKE_MAX, after });
    ({ after } = page);
    if (page.events.length === 0)
      await withinWait(clock, waitMs, node.ask(answers, 'watch', waitMs, waitMs));
    return page.events;
  };
  const confirm = () => void node.ask(answers, 'take', { max: 0, after }).catch(ignore);
  return repeat(clock, signal, next, confirm);
}

/** The published chunks from the first on. It waits for each as long as an idle session is kept. */
export async function readChunks(
  { node, clock, taskSettings }: AgentDependencies,
  context: RequestContext,
  id: string,
  signal: AbortSignal,
) {
  const address = checkedSessionAddress(context, id);
  const caller = callerOf(context);
  const idleMs = lengthOf(taskSettings, 'sessionIdleMs');
  // Another principal's session is refused before the stream begins.
  await node.ask(address, 'watch', { caller, after: Infinity, waitMs: 0 });
  let [after, heardAtMs] = [0, clock.now()];
  return repeat(clock, signal, async () => {
    const waitMs = Math.min(PARK_MS, heardAtMs + idleMs - clock.now());
    if (waitMs <= 0) return null;
    const chunks = await node.ask(address, 'watch', { caller, after, waitMs }, waitMs);
    if (chunks?.length) [after, heardAtMs] = [after + chunks.length, clock.now()];
    return chunks;
  });
}

/** Calls `next` until that gives null. Returns false if the signal has cut it short. */
async function* repeat<T>(
  clock: Clock,
  signal: AbortSignal,
  next: () => Promise<readonly T[] | null>,
  onEnd = ignore,
): AsyncGenerator<readonly T[], boolean> {
  try {
    while (!signal.aborted) {
      const items = await unlessAborted(next().catch(pauseIfTransient(clock, signal)), signal);
      if (items === null) return true;
      if (items?.length) yield items;
    }
    return false;
  } finally {
    onEnd();
  }
}
