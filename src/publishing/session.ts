import { Serial } from '../lib/async.js';
import { entryOf } from '../lib/collections.js';
import { earlierPublishFailed, Sequencer, type ChainedWrite } from './sequencer.js';

/** Sends one write of a publish to an actor, behind the session's earlier writes to it. */
export type Send = <T>(address: string, write: ChainedWrite<T>) => Promise<T>;

/** The publishes between one `resume` and the next. */
interface Run {
  readonly id: string;
  /** By address, for the actors that have unconfirmed writes. */
  readonly lanes: Map<string, Sequencer>;
  serial: number;
  hasFailed: boolean;
}

/**
 * The publishes of one connection. They may overlap, and keep their order. Once one has failed,
 * all are refused until `resume` says that the client knows.
 */
export class PublishSession {
  readonly #uniqueId: () => string;
  readonly #admission = new Serial();
  #run: Run | undefined;
  #underWay = 0;
  #begun = 0;

  constructor(uniqueId: () => string) {
    this.#uniqueId = uniqueId;
  }

  /** The result tells, at any later time, whether the next publish has had the session to itself. */
  nextIsAlone(): () => boolean {
    const wasIdle = this.#underWay === 0;
    const next = this.#begun + 1;
    return () => wasIdle && this.#begun === next;
  }

  /** `prepare` takes varying time, so publishes go through it strictly one after another. */
  async publish<Target, Result>(
    prepare: () => Promise<Target>,
    store: (target: Target, send: Send) => Promise<Result>,
  ): Promise<Result> {
    const run = this.#currentRun();
    this.#begun += 1;
    this.#underWay += 1;
    try {
      const { stored } = await this.#admission.run(async () => {
        refuseIfFailed(run);
        const target = await failing(run, prepare);
        refuseIfFailed(run);
        return { stored: store(target, (address, write) => send(run, address, write)) };
      });
      return await stored;
    } finally {
      this.#underWay -= 1;
    }
  }

  /** Counts a publish that was refused before it got here. Those ahead of it go on. */
  fail(): void {
    const run = this.#currentRun();
    this.#begun += 1;
    void this.#admission.run(() => (run.hasFailed = true));
  }

  /** What happens to earlier publishes no longer matters to later ones. */
  resume(): void {
    this.#run = undefined;
  }

  #currentRun(): Run {
    return (this.#run ??= {
      id: this.#uniqueId(),
      lanes: new Map(),
      serial: 0,
      hasFailed: false,
    });
  }
}

async function send<T>(run: Run, address: string, write: ChainedWrite<T>): Promise<T> {
  const lane = entryOf(run.lanes, address, () => new Sequencer(run.id));
  const serial = ++run.serial;
  const written = await failing(run, () => lane.send(serial, write));
  if (lane.isLast(serial)) run.lanes.delete(address);
  return written;
}

async function failing<T>(run: Run, step: () => Promise<T>): Promise<T> {
  try {
    return await step();
  } catch (error) {
    run.hasFailed = true;
    throw error;
  }
}

function refuseIfFailed({ hasFailed }: Run): void {
  if (hasFailed) throw earlierPublishFailed();
}
