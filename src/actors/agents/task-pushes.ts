import { type PushConfig, toStreamEvents, toTask, type TaskView } from '../../model/agents/task.js';
import { backoffMs } from '../../model/clock.js';
import { MeshError } from '../../model/errors.js';
import { causeOf } from '../../model/logger.js';
import { DEFAULT_SUBSCRIPTION_OPTIONS } from '../../model/subscription.js';
import type { EgressClient } from '../../security/egress.js';
import { defineFormat } from '../../storage/ports/format.js';
import type { ActorContext } from '../runtime/actor.js';
import { judge, type Verdict } from '../topics/webhook/verdict.js';
import { type PackedUpdate, unpackUpdate, unpackView } from './protocol.js';
import type { TaskLog } from './task-log.js';

const PUSH_KEYS = 'push/';
const CONFIGS_MAX = 10;
const TIMEOUT_MS = 15_000;
const { maxAttempts, backoffMs: FIRST_MS, maxBackoffMs } = DEFAULT_SUBSCRIPTION_OPTIONS;
/** Between the probes of a receiver that is down. They go on for as long as the task is kept. */
const PROBE_MS_MAX = 300_000;

interface Push {
  readonly config: PushConfig;
  /** The updates that it has had, or that were given up. */
  readonly sent: number;
  readonly failures: number;
  readonly dueAtMs: number;
}

const pushFormat = defineFormat<Push>("a task's push notifications", 1);

/** Posts a task's updates, in order, to the receivers that its caller named. */
export class TaskPushes {
  readonly #context: ActorContext;
  readonly #log: TaskLog;
  readonly #egress: EgressClient;
  readonly #pushes: Map<string, Push>;
  readonly #underWay = new Set<string>();
  /** Outcomes wait for the next turn, since only a turn may change the state. */
  #outcomes: (readonly [Push, Verdict])[] = [];
  #stopping: AbortController | undefined;

  constructor(context: ActorContext, log: TaskLog, egress: EgressClient) {
    const { state } = context;
    this.#context = context;
    this.#log = log;
    this.#egress = egress;
    const stored = state.keys(PUSH_KEYS).flatMap((key) => state.get(key, pushFormat) ?? []);
    this.#pushes = new Map(stored.map((push) => [push.config.id, push]));
  }

  get configs(): PushConfig[] {
    return Array.from(this.#pushes.values(), ({ config }) => config);
  }

  get isBusy(): boolean {
    return this.#underWay.size > 0;
  }

  /** What is about to be sent counts as due after its time-out, in case this actor is lost. */
  get dueAtMs(): number {
    const nowMs = this.#context.clock.now();
    return Math.min(
      ...this.#behind().map(({ dueAtMs }) => (dueAtMs > nowMs ? dueAtMs : nowMs + TIMEOUT_MS)),
    );
  }

  checkRoomFor({ id }: PushConfig): void {
    if (this.#pushes.has(id) || this.#pushes.size < CONFIGS_MAX) return;
    throw new MeshError(
      'INVALID_REQUEST',
      `a task takes at most ${CONFIGS_MAX} push configurations`,
    );
  }

  /** A new receiver gets the updates from now on. */
  set(config: PushConfig): void {
    const sent = this.#pushes.get(config.id)?.sent ?? this.#log.updates.length;
    this.#store({ config, sent, failures: 0, dueAtMs: 0 });
  }

  remove(id: string): void {
    this.#pushes.delete(id);
    this.#context.state.delete(PUSH_KEYS + id);
  }

  noteOutcomes(): void {
    for (const [push, verdict] of this.#outcomes) {
      this.#underWay.delete(push.config.id);
      if (this.#pushes.get(push.config.id) === push) this.#note(push, verdict);
    }
    this.#outcomes = [];
  }

  /** Call it once the turn has committed. */
  sendDue(): void {
    const { clock, logger, fence } = this.#context;
    for (const push of this.#behind()) {
      if (push.dueAtMs > clock.now() || this.#underWay.has(push.config.id)) continue;
      this.#underWay.add(push.config.id);
      void this.#send(push)
        .catch((error: unknown): Verdict => {
          logger.error(
            { actor: fence.actor, cause: causeOf(error) },
            'cannot make a push notification',
          );
          return { kind: 'failed', reason: 'it cannot be made' };
        })
        .then((verdict) => {
          this.#outcomes.push([push, verdict]);
          if (!this.#stopping?.signal.aborted) this.#context.poke();
        });
    }
  }

  stop(): void {
    this.#stopping?.abort();
  }

  #behind(): Push[] {
    return [...this.#pushes.values()].filter(({ sent }) => sent < this.#log.updates.length);
  }

  #store(push: Push): void {
    this.#pushes.set(push.config.id, push);
    this.#context.state.set(PUSH_KEYS + push.config.id, pushFormat, push);
  }

  #note(push: Push, verdict: Verdict): void {
    const { clock, logger, fence } = this.#context;
    const next = { ...push, sent: push.sent + 1, failures: 0, dueAtMs: 0 };
    if (verdict.kind === 'delivered') return this.#store(next);
    if (verdict.kind === 'gone') return this.remove(push.config.id);
    const failures = push.failures + 1;
    if (verdict.kind === 'failed' && failures >= maxAttempts) {
      logger.warn(
        { actor: fence.actor, reason: verdict.reason },
        'a push notification is given up',
      );
      return this.#store(next);
    }
    const capMs = verdict.kind === 'down' ? PROBE_MS_MAX : maxBackoffMs;
    const delayMs = verdict.retryAfterMs ?? backoffMs(failures, FIRST_MS, capMs);
    this.#store({ ...push, failures, dueAtMs: clock.now() + Math.max(FIRST_MS, delayMs) });
  }

  async #send({ config, sent }: Push): Promise<Verdict> {
    const { url, token, authentication, isV03 } = config;
    const { signal } = (this.#stopping ??= new AbortController());
    const { view } = this.#log;
    const bodies = isV03
      ? [await v03BodyOf(unpackView({ ...view, updates: view.updates.slice(0, sent + 1) }))]
      : toStreamEvents(view, unpackUpdate(view.updates[sent] as PackedUpdate)).map((event) =>
          JSON.stringify(event),
        );
    const headers = {
      'content-type': isV03 ? 'application/json' : 'application/a2a+json',
      ...(token && { 'x-a2a-notification-token': token }),
      ...(authentication?.credentials && {
        authorization: `${authentication.scheme} ${authentication.credentials}`,
      }),
    };
    for (const body of bodies) {
      const request = { url, headers, body: Buffer.from(body), timeoutMs: TIMEOUT_MS, signal };
      const verdict = judge(await this.#egress.post(request));
      if (verdict.kind !== 'delivered') return verdict;
    }
    return { kind: 'delivered' };
  }
}

async function v03BodyOf(view: TaskView): Promise<string> {
  const [{ Task }, { V03PushNotificationSerializer }] = await Promise.all([
    import('@a2a-js/sdk'),
    import('@a2a-js/sdk/compat/v0_3/server'),
  ]);
  const value = Task.fromJSON(toTask(view));
  return new V03PushNotificationSerializer().serialize({ payload: { $case: 'task', value } }).body;
}
