import { range } from '../../../dist/src/lib/collections.js';
import { hasCode } from '../../../dist/src/model/errors.js';
import { DEDUPE, DEDUPE_TOPIC, DedupeLoad } from '../../chaos/dedupe.js';
import { FOLLOW_UP_TOPIC } from '../../chaos/follow-ups.js';
import { LATER_TOPIC, LaterLoad } from '../../chaos/later.js';
import { CONTEXT } from '../world/server.js';
import { insist } from './connection.js';
import { eventOf, rounds } from './publishers.js';

function timeOverFacade(run) {
  const call = (...args) => insist(run, 'timers', ...args);
  return {
    async publish(topic, texts, delay) {
      const what = `publish ${texts.map((text) => JSON.parse(text).id)} to ${topic}`;
      const { deliverAtMs } = await call(what, ({ publishing }) => {
        const args = [CONTEXT, topic, texts.map(eventOf), publishing.openSession()];
        return delay ? publishing.publishLater(...args, { delay }) : publishing.publish(...args);
      });
      return { deliverAtMs: deliverAtMs && Math.min(...deliverAtMs) };
    },
    async put(topic, name, text, timing) {
      const body = { bodyBytes: text.length, parse: () => ({ event: eventOf(text), timing }) };
      const put = ({ publishing }) =>
        publishing.putSchedule(CONTEXT, { topic, name }, body, {
          session: publishing.openSession(),
        });
      let wasRetried = false;
      const { nextAtMs } = await call(
        `put ${name} ${JSON.stringify(timing)}`,
        put,
        () => (wasRetried = true),
      );
      return { nextAtMs, wasRetried };
    },
    cancel: (topic, name) =>
      call(`cancel ${name}`, ({ schedules, publishing }) =>
        schedules.cancel(CONTEXT, { topic, name }, publishing.openSession()).then(
          ({ isCancelled }) => ({ outcome: isCancelled ? 'cancelled' : 'fired' }),
          (error) =>
            hasCode(error, 'SCHEDULE_NOT_FOUND') ? { outcome: 'unknown' } : Promise.reject(error),
        ),
      ),
    async isWaiting(topic) {
      const { scheduled } = await call('describe', ({ topics }) => topics.describe(CONTEXT, topic));
      return scheduled.nextAtMs !== null;
    },
  };
}

/** Makes the topics beside the main one that the plan asks for. Each has its `topic` and `load`. */
export async function startSideLoads(run) {
  const { world, plan } = run;
  const deps = {
    random: () => world.random.next(),
    sleep: (delayMs) => world.sleep(delayMs),
    now: () => world.outside.now(),
    fail: (error) => world.violate('no bug', error.stack),
  };
  async function start(name, settings, Load) {
    const { topic } = await insist(run, 'operator', `define ${name}`, ({ topics }) =>
      topics.define(CONTEXT, name, { partitions: 2, retentionMs: null, ...settings }),
    );
    return { topic, load: Load && new Load(timeOverFacade(run), deps) };
  }
  return {
    later: plan.hasLater && (await start(LATER_TOPIC, {}, LaterLoad)),
    deduped: plan.hasDedupe && (await start(DEDUPE_TOPIC, { dedupe: DEDUPE }, DedupeLoad)),
    effects: plan.hasFollowUps && (await start(FOLLOW_UP_TOPIC)),
  };
}

/** Resolves once the run is calm and nothing is still to fire. */
export async function runSideLoads(run, { later, deduped }) {
  const loads = [later, deduped].filter(Boolean).map(({ load }) => load);
  if (loads.length === 0) return;
  for await (const round of rounds(run))
    for (const load of loads) range(round === 0 ? 6 : 2).forEach(() => load.step());
  await run.world.until(() => run.isCalm);
  await Promise.all(
    loads.map((load) => load.finish(run.plan.lateMsMax - run.world.wallShiftMs + 1000)),
  );
}
