import { plainChange } from '../../../dist/src/model/agents/plain.js';
import { contentOfUpdate, isFinal } from '../../../dist/src/model/agents/task.js';
import { hasCode } from '../../../dist/src/model/errors.js';
import { AGENT, INBOX, INSTANCES, LEASE_MS, TaskLoad } from '../../chaos/tasks.js';
import { CONTEXT } from '../world/server.js';
import { insist } from './connection.js';
import { rounds } from './publishers.js';

const WAIT_MS = 3000;

const unless = (codes, request) =>
  request.then(
    () => true,
    (error) => (hasCode(error, ...codes) ? false : Promise.reject(error)),
  );

function tasksOverFacade(run) {
  const call = (what, task) => insist(run, 'tasks', what, task);
  const waiting = () => ({ timeoutMs: WAIT_MS, signal: new AbortController().signal });
  return {
    async send(messageId) {
      const request = { agent: AGENT, message: { messageId, parts: [{ text: 'go' }] } };
      return (await call(`send ${messageId}`, ({ tasks }) => tasks.send(CONTEXT, request))).id;
    },
    async take(instance) {
      const batches = await call('poll', ({ consuming }) =>
        consuming.poll(CONTEXT, instance, { max: 4, ...waiting() }),
      );
      const deliveries = batches.flatMap((batch) => batch.deliveries);
      const ids = deliveries.map(({ deliveryId }) => deliveryId);
      if (ids.length > 0)
        await call('ack', ({ settling }) => settling.settle(CONTEXT, ids, { kind: 'ack' }));
      return deliveries
        .map(({ json }) => JSON.parse(Buffer.from(json)))
        .map(({ taskid, taskepoch }) => ({ id: taskid, epoch: taskepoch }));
    },
    reply({ state, data, updateId, ...held }) {
      const changes = [plainChange(state, { text: data }, { epoch: held.epoch, messageId: data })];
      return call(`${data} on ${held.id}`, ({ serving }) =>
        unless(
          ['TASK_STALE', 'TASK_FINISHED'],
          serving.reply(CONTEXT, held, { changes, updateId }),
        ),
      );
    },
    cancel: (id) =>
      call(`cancel ${id}`, ({ tasks }) => unless(['TASK_FINISHED'], tasks.cancel(CONTEXT, { id }))),
    async awaitEnd(id) {
      for (;;) {
        const { state } = await call(`await ${id}`, async ({ tasks }) =>
          tasks.awaitRest(CONTEXT, await tasks.read(CONTEXT, { id }), waiting()),
        );
        if (isFinal(state)) return state;
      }
    },
    async updatesOf(id) {
      const { updates } = await call(`read ${id}`, ({ tasks }) => tasks.read(CONTEXT, { id }));
      return updates.map((update) => ({ state: update.state, data: contentOfUpdate(update) }));
    },
    async listed() {
      const page = await call('list', ({ tasks }) =>
        tasks.list(CONTEXT, { order: 'createdAtMs', max: 1000 }),
      );
      return { open: page.tasks.filter(({ state }) => !isFinal(state)).length, all: page.total };
    },
  };
}

export async function startTasks(run) {
  const { world } = run;
  const admin = (what, task) => insist(run, 'operator', what, task);
  const agent = { name: AGENT, card: {}, options: { leaseMs: LEASE_MS } };
  await admin('register', ({ agents }) => agents.register(CONTEXT, agent));
  for (const clientId of INSTANCES) {
    const request = { clientId, topic: INBOX, group: 'default', options: { ackTimeoutMs: 2000 } };
    await admin('subscribe', ({ subscribing }) => subscribing.subscribe(CONTEXT, request));
  }
  return new TaskLoad(tasksOverFacade(run), {
    random: () => world.random.between(0, 1),
    sleep: (delayMs) => world.sleep(delayMs),
    isCalm: () => run.isCalm,
    fail: (error) => world.violate('no bug', error.stack),
  });
}

/** Resolves, once the run is calm and all its tasks have ended, to their history and outcome. */
export async function sendTasks(run, load) {
  for await (const round of rounds(run)) if (round % 2 === 0) await load.send();
  return [load.history, await load.finish()];
}
