import { MessageChannel, Worker } from 'node:worker_threads';
import { SET_ASIDE } from '../actors/mailbox/relay.js';
import { workerLost } from '../actors/threads/worker-slot.js';
import type { ClientActivity } from '../client/observers.js';
import { ignore, Serial, settlesWithin } from '../lib/async.js';
import { sleep, systemClock as clock } from '../lib/clock.js';
import { MeshError } from '../model/errors.js';
import type { StartThread } from '../server/deployment.js';
import type { Storage } from '../storage/ports/index.js';
import { Peer } from '../transport/peer.js';
import { portLink } from '../transport/port-link.js';
import type { TestService, TestWorkerData } from './protocol.js';
import { TestTime } from './time.js';

/** How long one question to the worker waits for it to come to rest. */
const STATUS_WAIT_MS = 50;
/** Clients do not announce the end of their work, so they are asked again after this long. */
const LOOK_AGAIN_MS = 1;

export interface Waits {
  readonly timeoutMs: number;
  readonly handlerWaitMs: number;
}

/** Tells when a test mesh and its clients are idle, and moves its time. It runs on the test's thread. */
export class Controller {
  readonly time: TestTime;
  readonly #sharedTime: SharedArrayBuffer;
  readonly #waits: Waits;
  readonly #clients = new Set<ClientActivity>();
  readonly #moves = new Serial();
  #worker: Peer<TestService> | undefined;
  #storage: Storage | undefined;

  constructor(startAtMs: number, waits: Waits) {
    this.#sharedTime = TestTime.share(startAtMs);
    this.time = new TestTime(this.#sharedTime);
    this.#waits = waits;
  }

  readonly startThread: StartThread = ({ workerData, transferList = [], ...options }) => {
    const { port1, port2: testPort } = new MessageChannel();
    const own: TestWorkerData = { testPort, testTime: this.#sharedTime };
    const peer = (this.#worker = new Peer<TestService>(portLink(port1)));
    peer.serve({}, ignore);
    return new Worker(new URL('./worker.js', import.meta.url), {
      ...options,
      workerData: { ...(workerData as object), ...own },
      transferList: [...transferList, testPort],
    }).once('exit', () => peer.close(workerLost()));
  };

  readonly noteStorage = (storage: Storage): Storage => (this.#storage = storage);

  noteClient(client: ClientActivity): void {
    this.#clients.add(client);
  }

  async idle(timeoutMs = this.#waits.timeoutMs): Promise<void> {
    await this.#rest(timeoutMs, Infinity);
  }

  advance(ms: number): Promise<void> {
    const { timeoutMs, handlerWaitMs } = this.#waits;
    return this.#moves.run(async () => {
      let activity = await this.#rest(timeoutMs, handlerWaitMs);
      const untilMs = this.time.now() + ms;
      while (this.time.now() < untilMs) {
        await this.#peer.call('step', untilMs, activity);
        activity = await this.#rest(timeoutMs, handlerWaitMs);
      }
    });
  }

  /** Resolves to an error if some of them are still not closed after the time-out. */
  async closeClients(): Promise<MeshError | undefined> {
    const { timeoutMs } = this.#waits;
    const closing = Promise.all(Array.from(this.#clients, (client) => client.close()));
    if (await settlesWithin(clock, timeoutMs, closing)) return undefined;
    return stillBusy('the clients are not closed', timeoutMs, this.#clientWork(true));
  }

  get #peer(): Peer<TestService> {
    if (!this.#worker) throw workerLost();
    return this.#worker;
  }

  /**
   * Work passes between the worker, the mailbox and the clients, so no one look at each proves that
   * there is none. Two looks at the worker do, if it did nothing while the others were found idle.
   * Resolves to its activity. If no delivery begins or ends for `handlerWaitMs`, the open ones are excused.
   */
  async #rest(timeoutMs: number, handlerWaitMs: number): Promise<number> {
    const deadlineMs = clock.now() + timeoutMs;
    const waitsForAll = handlerWaitMs === Infinity;
    let before: number | undefined;
    let change = { count: -1, atMs: 0 };
    let lastBusy = ['it keeps finding more to do'];
    for (;;) {
      const status = await this.#peer.call(
        'status',
        Math.min(STATUS_WAIT_MS, timeoutMs),
        waitsForAll,
      );
      const { activity, work, deliveries } = status;
      const busy = [...this.#clientWork(waitsForAll), ...deliveries, ...work];
      if (busy.length === 0 && activity === before) return activity;
      if (busy.length === 0) busy.push(...(await this.#workInTransit(deadlineMs)));
      before = busy.length === 0 ? activity : undefined;
      if (busy.length > 0) lastBusy = busy;
      if (status.deliveryChanges !== change.count)
        change = { count: status.deliveryChanges, atMs: clock.now() };
      if (deliveries.length > 0 && clock.now() - change.atMs >= handlerWaitMs)
        await this.#peer.call('excuseDeliveries');
      else if (clock.now() >= deadlineMs)
        throw stillBusy('the mesh is not idle', timeoutMs, lastBusy);
      else if (busy.length > 0) await sleep(clock, LOOK_AGAIN_MS);
    }
  }

  #clientWork(withHandlers: boolean): string[] {
    for (const client of this.#clients) if (client.isClosed()) this.#clients.delete(client);
    return [...this.#clients].flatMap((client) => client.work(withHandlers));
  }

  async #workInTransit(deadlineMs: number): Promise<string[]> {
    const flushing = Promise.all(Array.from(this.#clients, (client) => client.flush()));
    const targets = (await this.#storage?.mailbox.targets()) ?? [];
    const mail = targets.flatMap((target) =>
      target === SET_ASIDE ? [] : `mail waits for ${target}`,
    );
    const isFlushed = await settlesWithin(clock, deadlineMs - clock.now(), flushing);
    return isFlushed ? mail : [...mail, 'a consumer waits for an answer'];
  }
}

function stillBusy(what: string, timeoutMs: number, busy: readonly string[]): MeshError {
  return new MeshError('UNAVAILABLE', `${what} after ${timeoutMs} ms: ${busy.join('; ')}`);
}
