import {
  addressOfSchedule,
  type Cancellation,
  PAGE,
  type ScheduleAddress,
  type SchedulePage,
  SLOTS,
} from '../../actors/topics/schedule/protocol.js';
import { usedAddresses } from '../../actors/topics/schedule/used-slots.js';
import { withReserved } from '../../delivery/budget/reserved-reads.js';
import { hasCode } from '../../model/errors.js';
import { checkTopicName } from '../../model/names.js';
import { checkScheduleName, type Schedule, scheduleNotFound } from '../../model/schedule.js';
import type { PublishSession } from '../../publishing/session.js';
import type { Access, RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';

interface ScheduleId {
  readonly topic: string;
  readonly name: string;
}

/** Reading and cancelling schedules, for those who may publish to the topic. `Publishing` puts them. */
export class Schedules extends Operations {
  get(context: RequestContext, id: ScheduleId): Promise<Schedule> {
    const { node, sendBudget, limits } = this.deps;
    return this.#ask(context, id, 'show schedule', (address) =>
      withReserved(sendBudget, limits.eventBytes, () => node.ask(address, 'get', id.name)),
    );
  }

  /** It takes its turn among the session's publishes, so that no later PUT overtakes it. */
  async cancel(
    context: RequestContext,
    id: ScheduleId,
    session: PublishSession,
  ): Promise<Cancellation> {
    const turn = session.begin();
    try {
      await turn.waiting;
      turn.refuseAfterFailure();
      return await this.#ask(context, id, 'cancel schedule', (address) =>
        this.deps.node.ask(address, 'cancel', id.name),
      );
    } finally {
      turn.end();
    }
  }

  /** Those that are still to fire, in the order of their names. */
  async list(
    context: RequestContext,
    name: string,
    query: { readonly after: string; readonly max: number },
  ): Promise<SchedulePage> {
    const { node, sendBudget, storage } = this.deps;
    const topic = await this.#find(context, {
      action: 'list schedules',
      topic: name,
    });
    const used = topic ? await usedAddresses(storage.meta, topic) : [];
    const pages = await withReserved(sendBudget, SLOTS * PAGE.bytes, () =>
      Promise.all(used.map((address) => node.ask(address, 'list', query))),
    );
    // Past the end of a page that was cut short, names would be missing.
    const ends = pages.flatMap((page) => (page.hasMore && page.schedules.at(-1)?.name) || []);
    const all = pages.flatMap((page) => page.schedules).sort((a, b) => (a.name < b.name ? -1 : 1));
    const schedules = all.filter((own) => ends.every((end) => own.name <= end)).slice(0, query.max);
    return { schedules, hasMore: ends.length > 0 || schedules.length < all.length };
  }

  async #ask<T>(
    context: RequestContext,
    { topic: topicName, name }: ScheduleId,
    action: string,
    ask: (address: ScheduleAddress) => Promise<T | null>,
  ): Promise<T> {
    const topic = await this.#find(context, { action, topic: topicName, target: name });
    checkScheduleName(name);
    try {
      const answer = topic && (await ask(addressOfSchedule(topic, name)));
      if (answer) return answer;
    } catch (error) {
      if (!hasCode(error, 'TOPIC_NOT_FOUND')) throw error;
    }
    throw scheduleNotFound(name);
  }

  async #find(context: RequestContext, access: Omit<Access, 'operation'> & { topic: string }) {
    const { gate, catalog } = this.deps;
    await gate.check(context, { operation: 'PUBLISH', ...access });
    checkTopicName(access.topic);
    await catalog.fresh();
    return catalog.topic(context.tenant, access.topic);
  }
}
