import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ApiClient } from '../../../src/cli/api-client.js';
import { range } from '../../../src/lib/collections.js';
import { apiAt, serve } from '../../systems/actormesh.js';
import { cpuUsOf, memoryMbOf } from '../../systems/processes.js';
import type { Server } from '../../systems/system.js';
import { type Case, type Figures, type Plan, record } from '../case.js';

/** Rare enough to add little to the server's CPU, and often enough to meet any stall of a second. */
const NEIGHBOUR_PAUSE_MS = 250;
const SAMPLE_INTERVAL_MS = 100;
const BATCH = 10_000;

export interface Delivered {
  readonly deliveryId: string;
  readonly event: { readonly id: string; readonly partitionkey?: string };
}

let lastEventId = 0;

/** A small event with an id of its own. */
export function newEvent(fields: object = {}): object {
  return { specversion: '1.0', id: String(++lastEventId), source: 'bench', type: 't', ...fields };
}

/** A fresh server with default settings, and a neighbour that publishes to a topic of its own. */
export class Scenario {
  readonly api: ApiClient;
  readonly url: string;
  /** The highest sample of the server's anonymous memory. Set it to 0 to start anew. */
  peakMb = 0;
  readonly #pid: number;
  readonly #neighbour = { worstMs: 0, errors: 0 };
  #isOver = false;

  private constructor({ address, pids: [pid = 0] }: Server) {
    this.url = address;
    this.api = apiAt(address);
    this.#pid = pid;
  }

  /** Adds the neighbour's figures to those that `play` returns. */
  static async run(
    { name, scratch }: Plan,
    play: (scenario: Scenario) => Promise<Figures>,
    flags: readonly string[] = [],
  ): Promise<Figures> {
    const folder = mkdtempSync(join(scratch, `${name}-`));
    const server = await serve(folder, ...flags);
    const scenario = new Scenario(server);
    await scenario.publish('neighbour', [newEvent()]);
    const neighbour = scenario.#playNeighbour();
    const sampler = setInterval(() => {
      scenario.peakMb = Math.max(scenario.peakMb, scenario.memoryMb);
    }, SAMPLE_INTERVAL_MS);
    try {
      const figures = await play(scenario);
      scenario.#isOver = true;
      await neighbour;
      const { worstMs, errors } = scenario.#neighbour;
      record(figures, { "neighbour's worst wait, ms": worstMs, "neighbour's errors": errors });
      return figures;
    } finally {
      scenario.#isOver = true;
      clearInterval(sampler);
      await server.stop();
      rmSync(folder, { recursive: true });
    }
  }

  /** The server's anonymous memory. */
  get memoryMb(): number {
    return memoryMbOf(this.#pid, 'RssAnon');
  }

  /** What the work costs the server. Linux counts CPU in steps of 10 ms, so make it long. */
  async costOf(work: () => Promise<unknown>) {
    const read = () => {
      const io = readFileSync(`/proc/${this.#pid}/io`, 'utf8');
      const writtenKb = Number(/^write_bytes: (\d+)/m.exec(io)?.[1]) / 1000;
      return { cpuMs: cpuUsOf(this.#pid) / 1000, elapsedMs: performance.now(), writtenKb };
    };
    const before = read();
    await work();
    const after = read();
    return {
      cpuMs: after.cpuMs - before.cpuMs,
      elapsedMs: after.elapsedMs - before.elapsedMs,
      writtenKb: after.writtenKb - before.writtenKb,
    };
  }

  post<T>(path: string, body: object): Promise<T> {
    return this.api.json<T>(path, { method: 'POST', body });
  }

  async defineTopic(topic: string, settings: object): Promise<void> {
    const path = `/admin/topics/${encodeURIComponent(topic)}`;
    await this.api.json(path, { method: 'PUT', body: settings });
  }

  async publish(topic: string, events: readonly object[], options: object = {}): Promise<void> {
    const request = { method: 'POST', query: { topic, ...options }, body: events } as const;
    await this.api.json('/events/publish-batch', request);
  }

  /** Publishes so many new events, in large batches. */
  async fill(topic: string, count: number, fieldsOf: (index: number) => object, options?: object) {
    for (let first = 0; first < count; first += BATCH) {
      const indexes = range(Math.min(BATCH, count - first));
      await this.publish(
        topic,
        indexes.map((index) => newEvent(fieldsOf(first + index))),
        options,
      );
    }
  }

  async subscribe(clientId: string, topic: string, options: object = {}): Promise<void> {
    await this.post('/events/subscribe', { clientId, topic, ...options });
  }

  poll(clientId: string, max: number, timeoutMs: number): Promise<Delivered[]> {
    return this.api.json('/events/poll', { query: { clientId, max, timeoutMs } });
  }

  async settle(verb: 'ack' | 'nack', deliveries: readonly Delivered[], options: object = {}) {
    const deliveryIds = deliveries.map(({ deliveryId }) => deliveryId);
    await this.post(`/events/${verb}`, { deliveryIds, ...options });
  }

  async #playNeighbour(): Promise<void> {
    const neighbour = this.#neighbour;
    while (!this.#isOver) {
      const startMs = performance.now();
      await this.publish('neighbour', [newEvent()]).catch(() => (neighbour.errors += 1));
      neighbour.worstMs = Math.max(neighbour.worstMs, performance.now() - startMs);
      await sleep(NEIGHBOUR_PAUSE_MS);
    }
  }
}

/**
 * Plays each variant on a server of its own. The ratios compare the first variant with the others.
 * `play` is given the plan for its number of rounds.
 */
export function scenarioCase<Variant>(
  name: string,
  description: string,
  variants: Readonly<Record<string, Variant>>,
  play: (scenario: Scenario, variant: Variant, plan: Plan) => Promise<Figures>,
): Case {
  return {
    name,
    systems: [],
    describe: () => description,
    async run(plan) {
      const byVariant = new Map<string, Figures>();
      for (const [label, variant] of Object.entries(variants))
        byVariant.set(label, await Scenario.run(plan, (scenario) => play(scenario, variant, plan)));
      return byVariant;
    },
  };
}
