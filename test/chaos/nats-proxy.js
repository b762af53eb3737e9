import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/**
 * One node's way to the NATS servers, on loopback. A cut holds bytes back without closing anything,
 * as a network does: so what was sent into it may still arrive, long after, when it is mended.
 */
export class NatsProxy {
  /** For the node's `--nats`. */
  urls = [];
  #flows = new Set();
  #cut = [];
  #dials = 0;

  static async start(t, servers) {
    const proxy = new NatsProxy();
    for (const { port } of servers) {
      const listener = createServer({ noDelay: true }, (socket) => proxy.#join(socket, port));
      await once(listener.listen(0, '127.0.0.1'), 'listening');
      proxy.urls.push(`nats://127.0.0.1:${listener.address().port}`);
      t.teardown(() => void listener.close());
    }
    t.teardown(() => proxy.#flows.forEach(({ from }) => from.destroy()));
    return proxy;
  }

  /** How many connections the node has opened so far. */
  get dials() {
    return this.#dials;
  }

  /** How many of them it still holds. */
  get connections() {
    return [...this.#flows].filter(({ direction, isEnded }) => direction === 'out' && !isEnded)
      .length;
  }

  /** Stops these directions, `out` of the node and `in` to it, and lets any other flow. */
  cut(directions) {
    this.#cut = directions;
    for (const flow of this.#flows) this.#apply(flow);
  }

  #join(node, port) {
    this.#dials += 1;
    const server = connect({ host: '127.0.0.1', port, noDelay: true });
    for (const flow of [
      { direction: 'out', from: node, to: server },
      { direction: 'in', from: server, to: node },
    ]) {
      this.#flows.add(flow);
      flow.from.on('error', () => {});
      flow.from.once('close', () => {
        flow.isEnded = true;
        this.#apply(flow);
      });
      this.#apply(flow);
    }
  }

  #apply(flow) {
    const { direction, from, to, isEnded } = flow;
    from.unpipe(to);
    if (this.#cut.includes(direction)) return;
    if (!isEnded) return void from.pipe(to);
    this.#flows.delete(flow);
    to.destroySoon();
  }
}
