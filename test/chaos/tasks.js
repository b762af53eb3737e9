// A caller and two instances of an agent, for the chaos run and the simulator, and their checker.
// `mesh` is the way to the mesh. Each of its functions tries until it has an answer:
//   send(messageId)     the task's id
//   take(instance)      the dispatches of one poll, acked, as {id, epoch}
//   reply(reply)        whether it was accepted
//   cancel(id)          whether the task is cancelled now
//   awaitEnd(id)        its final state
//   updatesOf(id)       those of a task that has ended, as {state, data}
//   listed()            how many tasks the list shows as open, and how many in all

export const AGENT = 'worker';
export const INBOX = `a2a/v1/agent/request/${AGENT}`;
export const INSTANCES = ['one', 'two'];
export const LEASE_MS = 1500;

const CHANCES = { repeat: 0.1, cancel: 0.1, vanish: 0.05, oversleep: 0.05 };
const FINAL = ['completed', 'failed', 'canceled'];

export class TaskLoad {
  history = { sends: [], replies: [], cancels: [], ends: [] };
  #mesh;
  #deps;
  #following = [];

  /** `deps` has `random()`, `sleep(ms)`, `isCalm()` and `fail(error)`. */
  constructor(mesh, deps) {
    this.#mesh = mesh;
    this.#deps = deps;
    for (const instance of INSTANCES) this.#inBackground(this.#serve(instance));
  }

  async send() {
    const { random, fail } = this.#deps;
    const messageId = `m${this.#following.length}`;
    const id = await this.#mesh.send(messageId);
    const idAgain = random() < CHANCES.repeat ? await this.#mesh.send(messageId) : id;
    this.history.sends.push({ id, idAgain });
    this.#following.push(this.#follow(id).catch(fail));
  }

  /** Resolves, once all tasks have ended, to the outcome that `checkTasks` takes. */
  async finish() {
    await Promise.all(this.#following);
    const updates = new Map();
    for (const { id } of this.history.sends) updates.set(id, await this.#mesh.updatesOf(id));
    // The entry of a task whose node died just then follows a little later.
    while ((await this.#mesh.listed()).open > 0) await this.#deps.sleep(500);
    return { updates, listed: (await this.#mesh.listed()).all };
  }

  #inBackground(work) {
    work.catch((error) => this.#deps.fail(error));
  }

  async #follow(id) {
    const { random, sleep } = this.#deps;
    if (random() < CHANCES.cancel) {
      await sleep(random() * 50);
      this.history.cancels.push({ id, isAccepted: await this.#mesh.cancel(id) });
    }
    this.history.ends.push({ id, state: await this.#mesh.awaitEnd(id) });
  }

  async #serve(instance) {
    for (let handlings = 0; ;) {
      for (const dispatch of await this.#mesh.take(instance))
        this.#inBackground(this.#work({ ...dispatch, instance: `${instance}/${handlings++}` }));
    }
  }

  async #work(holder) {
    const { random, sleep, isCalm } = this.#deps;
    for (const state of ['working', 'completed']) {
      if (!isCalm() && random() < CHANCES.vanish) return;
      await sleep(!isCalm() && random() < CHANCES.oversleep ? 1.5 * LEASE_MS : random() * 20);
      const reply = { ...holder, state, data: `${state} by ${holder.instance}`, updateId: state };
      const record = { ...reply, isAccepted: undefined };
      this.history.replies.push(record);
      record.isAccepted = await this.#mesh.reply(reply);
      if (!record.isAccepted) return;
    }
  }
}

/** Yields `[promise, detail]` for each promise about tasks that was broken. */
export function* checkTasks({ sends, replies, cancels, ends }, { updates, listed }) {
  const endOf = (id) => updates.get(id).at(-1).state;
  for (const { id, idAgain } of sends) {
    if (id !== idAgain) yield ['safe retry', `one message made the tasks ${id} and ${idAgain}`];
    const finals = updates.get(id).filter(({ state }) => FINAL.includes(state));
    if (finals.length !== 1 || !FINAL.includes(endOf(id)))
      yield ['one final state', `${id} went through ${updates.get(id).map(({ state }) => state)}`];
  }
  for (const { id, state } of ends) {
    if (state !== endOf(id))
      yield ['one final state', `${id} was seen ${state}, and is ${endOf(id)}`];
  }
  for (const { id, isAccepted } of cancels) {
    if (isAccepted !== (endOf(id) === 'canceled'))
      yield ['one final state', `the cancel of ${id} gave ${isAccepted}, and it is ${endOf(id)}`];
  }
  for (const { id, epoch, data, isAccepted } of replies) {
    const all = updates.get(id) ?? [];
    const places = all.flatMap((update, place) => (update.data === data ? place : []));
    if (isAccepted !== undefined && places.length !== Number(isAccepted))
      yield ['durable', `"${data}" gave ${isAccepted}, and is in ${id} ${places.length} times`];
    for (const place of places) {
      const dispatches = all.slice(0, place).filter(({ state }) => state === 'submitted').length;
      if (dispatches !== epoch)
        yield ['fenced', `"${data}" of epoch ${epoch} is in epoch ${dispatches} of ${id}`];
    }
  }
  if (listed !== sends.length) yield ['any node', `${listed} of ${sends.length} tasks are listed`];
}
