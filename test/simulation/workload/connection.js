import { deferred } from '../../../dist/src/lib/async.js';
import { isTransient } from '../../../dist/src/model/errors.js';
import { Pipe } from '../world/world.js';

const PATIENCE_MS = 4000;

/** A client's connection to one worker of a node. It keeps order both ways, as TCP does. */
export class Connection {
  /** The requests that the server is working on. */
  requests = new Set();
  isOpen = true;
  #run;
  #client;
  #up;
  #down;
  #closed = deferred();

  /** To any node that serves, as a load balancer would choose it. */
  static async open(run, client) {
    const { world, cluster } = run;
    const listening = () => cluster.serving.filter(({ listeners }) => listeners.length > 0);
    while (listening().length === 0) await world.sleep(100);
    return new Connection(run, client, world.random.pick(listening()));
  }

  constructor(run, client, server) {
    const worker = run.world.random.pick(server.listeners);
    this.#run = run;
    this.#client = client;
    this.#up = new Pipe(run.world, worker.thread);
    this.#down = new Pipe(run.world, run.world.outside);
    this.server = server;
    this.worker = worker;
    this.mesh = worker.mesh;
    worker.connections.add(this);
  }

  get closed() {
    return this.#closed.promise;
  }

  /** Runs a task on the node's `Mesh`. Resolves to `{value}`, or to undefined after any failure. */
  request(what, task, patienceMs = PATIENCE_MS) {
    const { world } = this.#run;
    const { server } = this;
    const { promise, resolve } = deferred();
    const label = `${what} at ${server.name}`;
    world.note(this.#client, label);
    const cancel = world.outside.after(patienceMs, () => {
      this.#failed(label, 'no answer');
      this.close();
    });
    this.toServer(() => {
      if (server.phase !== 'serving') return this.toClient(resolve);
      const request = task(this.mesh)
        .then(
          (value) => this.toClient(() => resolve({ value })),
          (error) => {
            if (!isTransient(error)) world.violate('no bug', `${label}: ${error.stack}`);
            const isTurnedAway = server.phase === 'stopping' && /another node/.test(error.message);
            if (!isTurnedAway) this.#failed(label, error.message);
            this.toClient(resolve);
          },
        )
        .finally(() => this.requests.delete(request));
      this.requests.add(request);
    });
    return Promise.race([promise, this.closed]).finally(cancel);
  }

  toServer(arrive) {
    this.#up.send(this.#run.world.random.scaled(0.1, 3), arrive);
  }

  toClient(arrive) {
    this.#down.send(this.#run.world.random.scaled(0.1, 3), () => this.isOpen && arrive());
  }

  /** What the client has sent may still take effect. */
  close() {
    this.isOpen = false;
    this.#closed.resolve();
  }

  /** The server's end has closed. */
  drop() {
    if (this.isOpen) this.toClient(() => this.close());
  }

  #failed(label, cause) {
    const { world, plan, history } = this.#run;
    world.note(this.#client, `${label} fails: ${cause}`);
    history.failedRequests += 1;
    if (plan.isGraceful) world.violate('graceful hand-off', `${label}: ${cause}`);
  }
}

/** Tries one node after another until the task succeeds, and resolves to its value. */
export async function insist(run, client, what, task, onFailure) {
  for (;;) {
    const connection = await Connection.open(run, client);
    const answer = await connection.request(what, task);
    connection.close();
    if (answer) return answer.value;
    onFailure?.();
    await backOff(run);
  }
}

export const backOff = ({ world }) => world.sleep(world.random.scaled(20, 1000));
