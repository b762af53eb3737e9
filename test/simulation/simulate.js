import { setImmediate } from 'node:timers/promises';
import { Condition } from '../../dist/src/lib/async.js';
import { range } from '../../dist/src/lib/collections.js';
import { check, checkEffects } from './checks/check.js';
import { Ledger } from './checks/ledger.js';
import { causeFaults } from './faults.js';
import { planRun } from './plan.js';
import { publishToEachTenant } from './workload/publishers.js';
import { runSideLoads, startSideLoads } from './workload/side-loads.js';
import { sendTasks, startTasks } from './workload/tasks.js';
import { drain, publishAll, startConsumers, untilConsumed } from './workload/workload.js';
import { Cluster } from './world/cluster.js';
import { Stalled } from './world/scheduler.js';
import { World } from './world/world.js';

/** Within the deduplication window, so that every retry must be recognised. */
const RUN_MS_MAX = 100_000;
const EVENTS_PER_NODE_MAX = 200_000;
/** Under a limit a poll may bring one event, and each poll asks every partition. */
const EVENTS_PER_PARTITION_MAX = 5000;
/** How long follow-ups may take to reach their topic once all is calm. */
const MAIL_MS_MAX = 15_000;
/** Enough for consumers to wait at the shards. Such a seed costs as much as dozens of others. */
const MANY_PARTITIONS = 260;

/**
 * Runs one seed. `print` gets the lines of its trace, `disturb` takes the place of its random
 * faults, and the other options replace parts of its plan.
 */
export async function simulate(seed, { print, disturb = causeFaults, ...overrides } = {}) {
  const world = new World(seed, print);
  const plan = planRun(world.random, {
    hasTasks: seed % 3 === 0,
    hasTimeAndFlow: seed % 5 === 1,
    ...(seed % 4 === 0 && { idleActorsMax: 1 }),
    ...(seed % 100 === 0 && { partitions: MANY_PARTITIONS, groups: ['a'] }),
    ...overrides,
  });
  const cluster = new Cluster(world, plan);
  const run = {
    world,
    plan,
    cluster,
    ledger: new Ledger(cluster),
    history: emptyHistory(),
    /** Notified when a fault begins or ends, and when a shard changes hands. */
    commotion: new Condition(world.outside),
    isCalm: false,
  };
  world.note('plan', JSON.stringify(plan));

  const onBug = (error) => world.violate('no bug', error.stack);
  process.on('unhandledRejection', onBug);
  const eventsMax =
    EVENTS_PER_NODE_MAX * plan.nodes + (plan.flow ? EVENTS_PER_PARTITION_MAX * plan.partitions : 0);
  const limits = { untilMs: RUN_MS_MAX, eventsMax };
  try {
    const outcome = await world.run(() => play(run, disturb), limits);
    for (const [promise, detail] of check(run, outcome)) world.violate(promise, detail);
  } catch (error) {
    if (error instanceof Stalled) world.violate('liveness', error.message);
    else onBug(error);
  }
  // Node reports unhandled rejections only once the scheduler has let go of the event loop.
  await setImmediate();
  process.off('unhandledRejection', onBug);

  const { violations, digest, scheduler } = world;
  const { spilled, steppedOver, flowPages, sortedRecords, permits } = run.ledger;
  return {
    violations,
    digest,
    history: run.history,
    steps: scheduler.events,
    spilled,
    steppedOver,
    flowPages,
    sortedRecords,
    permits: permits.length,
  };
}

async function play(run, disturb) {
  const { world, cluster, plan, commotion } = run;
  await Promise.all(range(plan.nodes).map(() => cluster.addMachine()));
  const sides = await startSideLoads(run);
  run.history.later = sides.later?.load?.history;
  const definitions = await startConsumers(run);
  const taskLoad = plan.hasTasks && (await startTasks(run));
  await cluster.storage.stored.meta.watch('shard/', () => commotion.notify());
  const publishing = publishAll(run, definitions);
  const sending = taskLoad && sendTasks(run, taskLoad);
  const sideLoads = runSideLoads(run, sides);
  await disturb(run);
  run.isCalm = true;
  run.calmAtMs = world.outside.now();
  commotion.notify();
  await publishing;
  const tasks = await sending;
  if (tasks) run.history.taskReplies = taskLoad.history.replies;
  await sideLoads;
  if (plan.flow) {
    await untilConsumed(run, definitions);
    await publishToEachTenant(run);
    await untilConsumed(run, definitions);
  }
  const deadLetters = await drain(run, definitions);
  if (sides.effects) {
    const untilMs = world.nowMs + MAIL_MS_MAX;
    const hasArrived = () => checkEffects(run, sides.effects.topic, deadLetters).length === 0;
    await world.until(() => hasArrived() || world.nowMs > untilMs);
  }
  return { ...definitions, ...sides, tasks, deadLetters };
}

function emptyHistory() {
  return {
    publishes: [],
    /** Further confirmations of events that were sent again. */
    repeats: [],
    /** What nodes wrote to streams, whether or not it arrived. */
    sent: [],
    receipts: [],
    /** The text of the messages that were on a disk when it was lost. */
    lostMessages: [],
    taskReplies: [],
    /** Those of handlers that ack with follow-ups. */
    runs: [],
    faults: [],
    failedRequests: 0,
  };
}
