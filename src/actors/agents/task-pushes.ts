import { withDataWrapped } from '../../model/agents/v03-data.js';
import { type PushConfig, toStreamEvents, toTask, type TaskView } from '../../model/agents/task.js';
import { backoffMs } from '../../model/clock.js';
import { MeshError } from '../../model/errors.js';
import { copyWithPlaceholders, toJson, withoutPlaceholders } from '../../model/json/numbers.js';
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
  /** Likewise the events of the next update, which may have both an artifact and a state. */
  readonly sentOfNext: number;
  /** The receiver's refusals of the next event. */
  readonly failures: number;
  /** The times that it was down instead, which use no attempt. */
  readonly outages: number;
  readonly dueAtMs: number;
}

const UNTRIED = { failures: 0, outages: 0, dueAtMs: 0 };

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

  /** What is due counts too: it is sent after the turn, and passivation would cut it off. */
  get isBusy(): boolean {
    const nowMs = this.#context.clock.now();
    return this.#underWay.size > 0 || this.#behind().some(({ dueAtMs }) => dueAtMs <= nowMs);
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
    const { sent = this.#log.updates.length, sentOfNext = 0 } = this.#pushes.get(config.id) ?? {};
    this.#store({ config, sent, sentOfNext, ...UNTRIED });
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
    if (verdict.kind === 'delivered') return this.#moveOn(push);
    if (verdict.kind === 'gone') return this.remove(push.config.id);
    const isDown = verdict.kind === 'down';
    const { failures, outages } = push;
    if (!isDown && failures + 1 >= maxAttempts) {
      logger.warn(
        { actor: fence.actor, reason: verdict.reason },
        'a push notification is given up',
      );
      return this.#moveOn(push);
    }
    const counted = isDown ? { outages: outages + 1 } : { failures: failures + 1 };
    const pauseMs = isDown
      ? backoffMs(outages + 1, FIRST_MS, PROBE_MS_MAX)
      : backoffMs(failures + 1, FIRST_MS, maxBackoffMs);
    const dueAtMs = clock.now() + Math.max(FIRST_MS, verdict.retryAfterMs ?? pauseMs);
    this.#store({ ...push, ...counted, dueAtMs });
  }

  #moveOn(push: Push): void {
    const { config, sent, sentOfNext } = push;
    const hasMore = !config.isV03 && sentOfNext + 1 < this.#nextEvents(push).length;
    const place = hasMore
      ? { sent, sentOfNext: sentOfNext + 1 }
      : { sent: sent + 1, sentOfNext: 0 };
    this.#store({ config, ...place, ...UNTRIED });
  }

  #nextEvents({ sent }: Push) {
    return toStreamEvents(this.#log.summary, unpackUpdate(this.#log.updates[sent] as PackedUpdate));
  }

  /** Undefined for an update that makes no event. */
  async #bodyOf(push: Push): Promise<string | undefined> {
    if (push.config.isV03) {
      const { view } = this.#log;
      return v03BodyOf(unpackView({ ...view, updates: view.updates.slice(0, push.sent + 1) }));
    }
    const event = this.#nextEvents(push)[push.sentOfNext];
    return event && toJson(event);
  }

  async #send(push: Push): Promise<Verdict> {
    const { url, token, authentication, isV03 } = push.config;
    const { signal } = (this.#stopping ??= new AbortController());
    const body = await this.#bodyOf(push);
    if (body === undefined) return { kind: 'delivered' };
    const headers = {
      'content-type': isV03 ? 'application/json' : 'application/a2a+json',
      ...(token && { 'x-a2a-notification-token': token }),
      ...(authentication?.credentials && {
        authorization: `${authentication.scheme} ${authentication.credentials}`,
      }),
    };
    const request = { url, headers, body: Buffer.from(body), timeoutMs: TIMEOUT_MS, signal };
    return judge(await this.#egress.post(request));
  }
}

async function v03BodyOf(view: TaskView): Promise<string> {
  const [{ Task }, { V03PushNotificationSerializer }] = await Promise.all([
    import('@a2a-js/sdk'),
    import('@a2a-js/sdk/compat/v0_3/server'),
  ]);
  const value = Task.fromJSON(copyWithPlaceholders(withDataWrapped(toTask(view))));
  const { body } = new V03PushNotificationSerializer().serialize({
    payload: { $case: 'task', value },
  });
  return withoutPlaceholders(body);
}
