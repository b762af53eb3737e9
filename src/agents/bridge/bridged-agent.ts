import { setMaxListeners } from 'node:events';
import { agentAddress, taskAddress } from '../../actors/tasks/protocol.js';
import { type Settlement, subscriptionAddress } from '../../actors/topics/protocol.js';
import { type SingleBatch, singleOf } from '../../delivery/batch.js';
import type { FeedDependencies } from '../../delivery/puller.js';
import { StreamFeed } from '../../delivery/stream-feed.js';
import { Alarm } from '../../lib/clock.js';
import { messageOf } from '../../lib/errors.js';
import { callAll } from '../../lib/listeners.js';
import { causeOf, type Logger } from '../../lib/logger.js';
import { INBOX_GROUP, inboxOf } from '../../model/agents/agent.js';
import { TASK_ID } from '../../model/agents/task.js';
import { attributesOf } from '../../model/event/index.js';
import type { Identity } from '../../model/identity.js';
import { subscriptionIdOf } from '../../model/ids.js';
import type { EgressClient } from '../../security/egress.js';
import { Unreachable } from '../../security/guarded-fetch.js';
import type { AgentDependencies } from '../dependencies.js';
import type { CalledAgent } from '../registry.js';
import { TaskHolder } from '../task-holder.js';
import { workOn } from '../task-runner.js';
import { TaskCall, type ServerTask, serverTaskOf } from './task-call.js';
import { Upstream } from './upstream.js';

/** Tasks that one node has at one server. The others wait in the inbox. */
const CALLS_MAX = 64;
/** Calls and cancels under way. Past it, the cancel of a task that nobody holds is not passed on. */
const JOBS_MAX = 4 * CALLS_MAX;

export interface BridgedAgentDependencies extends AgentDependencies, FeedDependencies {
  readonly logger: Logger;
}

/** Serves the inbox of one agent by calling its A2A server, for as long as that is up. */
export class BridgedAgent {
  readonly agent: CalledAgent;
  readonly upstream: Upstream;
  readonly #deps: BridgedAgentDependencies;
  readonly #feed: StreamFeed;
  readonly #subscriptionId: string;
  readonly #stopping = new AbortController();
  readonly #jobs = new Set<Promise<void>>();
  readonly #watching: Promise<void>;
  readonly #expiry: Alarm;
  readonly #stopFollowing: () => void;
  /** Who set the URL. The server is called only while this principal may read the inbox. */
  #owner: Identity | null;
  #wasPaused = false;
  #wasDown = false;

  constructor(deps: BridgedAgentDependencies, egress: EgressClient, agent: CalledAgent) {
    const { clock, catalog } = deps;
    const { tenant, name, urlSetBy = null } = agent;
    const stop = this.#stopping.signal;
    setMaxListeners(0, stop);
    this.agent = agent;
    this.#deps = deps;
    this.#owner = urlSetBy;
    this.#expiry = new Alarm(clock, () => this.#reviewOwner());
    this.#subscriptionId = subscriptionIdOf(tenant, inboxOf(name), 'group', INBOX_GROUP);
    this.upstream = new Upstream(
      agent,
      { clock, egress, stop },
      {
        onChange: () => this.#onChange(),
        onSeen: ({ described }) => this.#onSeen(described).catch(this.#warn),
      },
    );
    this.#feed = new StreamFeed(deps, {
      id: deps.uniqueId(),
      sendsSingly: true,
      subscriptions: () =>
        [catalog.subscription(tenant, this.#subscriptionId) ?? []]
          .flat()
          .filter(({ options }) => !options.webhook),
      onChange: (listener) => catalog.onDefinitionChange(tenant, this.#subscriptionId, listener),
      mayRead: () => true,
      limit: () =>
        this.upstream.client && !this.pauseReason ? Math.max(0, CALLS_MAX - this.#jobs.size) : 0,
      leaseMs: () => 0,
      deliver: (batch) => {
        if (this.pauseReason) return this.#feed.release(batch);
        for (const delivery of batch.deliveries)
          this.#begin(this.#serve(singleOf(batch, delivery)));
      },
    });
    this.#watching = this.upstream.watch();
    const review = () => this.#reviewOwner();
    this.#stopFollowing = callAll(
      catalog.onRulesChange(review),
      catalog.onTopicChange(tenant, inboxOf(name), review),
    );
    this.#reviewOwner();
  }

  /** Why the server gets no tasks, although it may be up. */
  get pauseReason(): string | undefined {
    const { gate, clock } = this.#deps;
    const cause = gate.acl.whyRevoked(
      this.#owner,
      'SUBSCRIBE',
      inboxOf(this.agent.name),
      clock.wallMs(),
    );
    return cause && `the principal that set its url must register it again: ${cause}`;
  }

  /** A new token for the owner does not interrupt the open calls. */
  setOwner(owner: Identity | null): void {
    this.#owner = owner;
    this.#reviewOwner();
  }

  /** For a task that has been cancelled while it waited for its caller. */
  passOnCancel(id: string): void {
    if (this.#jobs.size < JOBS_MAX) this.#begin(this.#cancelIfEnded(id));
  }

  /** Its tasks go on at the server, and are dispatched again for whoever comes next. */
  async stop(): Promise<void> {
    this.#stopFollowing();
    this.#expiry.clear();
    const closing = this.#feed.close(false);
    this.#stopping.abort();
    await Promise.all([closing.catch(this.#warn), this.#watching, ...this.#jobs]);
  }

  #begin(work: Promise<void>): void {
    const job = work.catch(this.#warn).finally(() => {
      this.#jobs.delete(job);
      this.#feed.replan();
    });
    this.#jobs.add(job);
  }

  async #serve(dispatch: SingleBatch): Promise<void> {
    const [{ json }] = dispatch.deliveries;
    const { node, clock, uniqueId } = this.#deps;
    const { tenant, name } = this.agent;
    const stop = this.#stopping.signal;
    let settling: Promise<void> | undefined;
    const settle = (settlement: Settlement) =>
      (settling ??= this.#feed.settle(dispatch, settlement).catch(this.#warn));
    try {
      const { taskid, taskepoch } = attributesOf(json);
      const address = TASK_ID.test(String(taskid)) && taskAddress(tenant, String(taskid));
      const task = address && (await node.ask(address, 'summary', null));
      // Whoever can publish to this inbox must not get at another agent's tasks.
      if (!address || !task || task.agent !== name) {
        await settle({ kind: 'ack' });
        return;
      }

      const holder = { epoch: Number(taskepoch), instance: uniqueId() };
      const port = new TaskHolder(this.#deps, tenant, task.id, holder);
      const call = new TaskCall(this.upstream, clock, task, () => void settle({ kind: 'ack' }));
      await workOn(port, call, clock, stop);
      await Promise.all([settle({ kind: 'ack' }), call.ended]);
      if (stop.aborted) await node.ask(address, 'release', holder);
      else await this.#cancelIfEnded(task.id, call.serverTask);
    } catch (error) {
      await settle({ kind: 'nack', reason: messageOf(error) });
      throw error;
    }
  }

  async #cancelIfEnded(id: string, known?: ServerTask): Promise<void> {
    const { upstream } = this;
    const task = await this.#deps.node.ask(taskAddress(this.agent.tenant, id), 'memo', null);
    if (task?.state !== 'canceled' && task?.state !== 'failed') return;
    const serverTask = known ?? serverTaskOf(task.memo, upstream.id);
    if (!serverTask) return;
    await upstream.client
      ?.cancel(serverTask.taskId, this.#stopping.signal)
      .catch((error: unknown) => {
        // A server that has ended the task itself refuses the cancel, which does no harm.
        if (error instanceof Unreachable)
          this.#warn(error, 'cannot cancel a task at an A2A server');
      });
  }

  async #onSeen(described: string): Promise<void> {
    const { node, catalog, registry } = this.#deps;
    const { tenant, name, url } = this.agent;
    if (!catalog.subscription(tenant, this.#subscriptionId)) {
      await node.ask(subscriptionAddress(tenant, this.#subscriptionId), 'subscribe', {
        clientId: `a2a-bridge/${name}`,
        topic: inboxOf(name),
        name: INBOX_GROUP,
        mode: 'LOAD_BALANCE',
        from: 'earliest',
        options: {},
        update: false,
        isPrivate: false,
        by: this.#owner,
      });
    }
    if ((await registry.find(tenant, name))?.described !== described) {
      await registry.change(tenant, name, (current) =>
        current?.url === url && current.described !== described
          ? { ...current, described }
          : current,
      );
    }
    await node.ask(agentAddress(tenant, name), 'seen', null);
  }

  #reviewOwner(): void {
    const { clock, logger } = this.#deps;
    const { tenant, name: agent } = this.agent;
    const { pauseReason } = this;
    const leftMs = (this.#owner?.expiresAtMs ?? Infinity) - clock.wallMs();
    if (leftMs > 0) this.#expiry.ringBy(clock.now() + leftMs);
    if (this.#wasPaused === (pauseReason !== undefined)) return;
    this.#wasPaused = !this.#wasPaused;
    if (pauseReason)
      logger.warn({ tenant, agent, reason: pauseReason }, 'the calls to an A2A server are paused');
    this.#feed.replan();
  }

  #onChange(): void {
    const { tenant, name: agent } = this.agent;
    const { outage } = this.upstream;
    if (outage !== null || this.#wasDown) {
      const message = outage === null ? 'an A2A server is up again' : 'an A2A server is down';
      this.#deps.logger.warn({ tenant, agent, reason: outage }, message);
    }
    this.#wasDown = outage !== null;
    this.#feed.replan();
  }

  readonly #warn = (
    error: unknown,
    message = 'a step in serving an A2A server failed, and is left to a later try',
  ): void => {
    if (this.#stopping.signal.aborted) return;
    const { tenant, name: agent } = this.agent;
    this.#deps.logger.warn({ tenant, agent, cause: causeOf(error) }, message);
  };
}
