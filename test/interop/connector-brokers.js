import { rejectsTopicOf } from '../../dist/src/model/connectors/definition.js';
import { ConnectorRig } from '../contracts/connector-rig.js';

// What the tests of the brokers' and stores' plugins share.

export const TRACE_ID = '0af7651916cd43dd8448eb211c80319c';
export const TRACEPARENT = `00-${TRACE_ID}-b7ad6b7169203331-01`;
/** `JSON.parse` would change both numbers. */
export const EXACT = '{"big":637831257272814404,"price":1.10}';
export const EXACT_EVENT = `{"specversion":"1.0","id":"x","source":"s","type":"t","data":${EXACT}}`;

/** A mesh, and a worker whose connectors each have the topic of their id. */
export class Stage {
  /** `connectors` maps ids to `[mode, config]`. */
  static async open(t, className, connectors, options) {
    const stage = new Stage();
    stage.rig = await ConnectorRig.start(t);
    stage.options = options;
    stage.definitions = Object.entries(connectors).map(([id, [mode, config]]) => ({
      id,
      className,
      mode,
      topic: id,
      config,
    }));
    await stage.start();
    return stage;
  }

  async start() {
    this.worker = await this.rig.startWorker(this.definitions, this.options);
  }

  /** Stops the worker in order, and starts another after `work`. */
  async whileStopped(work) {
    await this.worker.kill('SIGTERM');
    await work();
    await this.start();
  }

  #observed = new Map();

  /** All of a connector's events so far, once there are so many. */
  async events(id, count) {
    if (!this.#observed.has(id)) this.#observed.set(id, this.rig.observe(id));
    const events = await this.#observed.get(id);
    await this.worker.until(() => events.length >= count, `${count} events of ${id}`);
    // The client gives binary data as bytes, and these tests are about what is stored.
    return events.map(({ raw }) => ({ ...JSON.parse(raw), raw }));
  }

  /** Once the connector has a failure that matches. */
  failure(id, pattern) {
    return this.worker.status(id, ({ lastError }) => pattern.test(lastError ?? ''));
  }

  /** A sink's dead letters, once there are so many. */
  deadLetters(id, count) {
    return this.worker.until(async () => {
      const { entries } = await this.rig.admin('GET', `/admin/dead-letters?topic=${id}`);
      return entries.length >= count && entries;
    });
  }

  /** The reasons for what a source has set aside, once there are so many. */
  async faults(id, count) {
    return (await this.events(rejectsTopicOf(id), count)).map(({ reason }) => reason).sort();
  }

  /** Publishes JSON as it is written, in the trace of `TRACEPARENT`. */
  async publish(id, text) {
    const headers = { traceparent: TRACEPARENT };
    const url = `${this.rig.url}/events/publish?topic=${id}`;
    const response = await fetch(url, { method: 'POST', headers, body: text });
    if (!response.ok) throw new Error(await response.text());
  }
}
