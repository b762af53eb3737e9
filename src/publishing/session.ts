import { Serial } from '../lib/async.js';
import { entryOf } from '../lib/collections.js';
import { earlierPublishFailed, Sequencer, type ChainedWrite } from './sequencer.js';

/** Sends one write of a publish to an actor, behind the session's earlier writes to it. */
export type SendInOrder = <T>(address: string, write: ChainedWrite<T>) => Promise<T>;

/** The publishes between one `resume` and the next. */
interface PublishChain {
  readonly id: string;
  /** By address, for the actors that have unconfirmed writes. */
  readonly sequencers: Map<string, Sequencer>;
  serial: number;
  hasFailed: boolean;
}

/**
 * The publishes of one connection. They may overlap, and keep their order. Once one has failed,
 * all are refused until `resume` says that the client knows.
 */
export class PublishSession {
  readonly #uniqueId: () => string;
  readonly #preparing = new Serial();
  #chain: PublishChain | undefined;
  #inProgress = 0;
  #started = 0;

  constructor(uniqueId: () => string) {
    this.#uniqueId = uniqueId;
  }

  /** The result tells, at any later time, whether the next publish has had the session to itself. */
  nextIsAlone(): () => boolean {
    const wasIdle = this.#inProgress === 0;
    const next = this.#started + 1;
    return () => wasIdle && this.#started === next;
  }

  /**
   * `prepare` takes varying time, so publishes go through it strictly one after another. `store`
   * must send all its writes at once, unless the publish `isExclusive`: later ones then wait for it.
   */
  async publish<Target, Result>(
    prepare: () => Promise<Target>,
    store: (target: Target, send: SendInOrder) => Promise<Result>,
    isExclusive?: (target: Target) => boolean,
  ): Promise<Result> {
    const chain = this.#currentChain();
    this.#started += 1;
    this.#inProgress += 1;
    try {
      const { stored } = await this.#preparing.run(async () => {
        refuseIfFailed(chain);
        const target = await orFailChain(chain, prepare);
        refuseIfFailed(chain);
        const storing = store(target, (address, write) => send(chain, address, write));
        if (isExclusive?.(target)) await storing;
        return { stored: storing };
      });
      return await stored;
    } finally {
      this.#inProgress -= 1;
    }
  }

  /** Counts a publish that was refused before it got here. Those ahead of it go on. */
  fail(): void {
    const chain = this.#currentChain();
    this.#started += 1;
    void this.#preparing.run(() => (chain.hasFailed = true));
  }

  /** What happens to earlier publishes no longer matters to later ones. */
  resume(): void {
    this.#chain = undefined;
  }

  #currentChain(): PublishChain {
    return (this.#chain ??= {
      id: this.#uniqueId(),
      sequencers: new Map(),
      serial: 0,
      hasFailed: false,
    });
  }
}

async function send<T>(chain: PublishChain, address: string, write: ChainedWrite<T>): Promise<T> {
  const sequencer = entryOf(chain.sequencers, address, () => new Sequencer(chain.id));
  const serial = ++chain.serial;
  const written = await orFailChain(chain, () => sequencer.send(serial, write));
  if (sequencer.isLast(serial)) chain.sequencers.delete(address);
  return written;
}

async function orFailChain<T>(chain: PublishChain, step: () => Promise<T>): Promise<T> {
  try {
    return await step();
  } catch (error) {
    chain.hasFailed = true;
    throw error;
  }
}

function refuseIfFailed({ hasFailed }: PublishChain): void {
  if (hasFailed) throw earlierPublishFailed();
}
