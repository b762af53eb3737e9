import { type Address, type Ask, parseAddress } from '../actors/runtime/address.js';
import type { TaskLease, TaskProtocol } from '../actors/tasks/protocol.js';
import type {
  AckAndPublish,
  Disconnect,
  PartitionProtocol,
  Pull,
  Pulled,
  Settle,
} from '../actors/topics/protocol.js';
import { groupBy } from '../lib/collections.js';
import type { LeaseId } from '../model/delivery-id.js';

/** How long an extension lasts beyond the move. It must outlast any lease that it replaces. */
const MARGIN_MS = 7 * 24 * 3_600_000;

interface Delivery extends Pick<Settle, 'subscription' | 'generation'> {
  readonly address: Address<PartitionProtocol>;
  readonly lease: LeaseId;
  readonly puller: string;
  isExcused: boolean;
  /** How far the time may move. Any other extension sets it back. */
  heldUntilMs: number;
}

type CursorOf = Pick<Delivery, 'subscription' | 'generation'>;

const cursorKey = (address: string, { subscription, generation }: CursorOf) =>
  `${address} ${subscription} ${generation}`;
const keyOf = (address: string, cursor: CursorOf, lease: LeaseId) =>
  `${cursorKey(address, cursor)} ${lease.join()}`;

/**
 * The deliveries that connections and webhooks have open, and the tasks that their handlers hold. It
 * learns of them from the actors' answers, so it sees any client, in any language.
 */
export class OpenLeases {
  readonly #ask: Ask;
  readonly #deliveries = new Map<string, Delivery>();
  readonly #tasks = new Map<Address<TaskProtocol>, TaskLease & { leaseMs: number }>();
  #begun = 0;

  constructor(ask: Ask) {
    this.#ask = ask;
  }

  /** Rises when a delivery begins or ends. */
  get changes(): number {
    return 2 * this.#begun - this.#deliveries.size;
  }

  describe(withExcused: boolean): string[] {
    const awaited = [...this.#deliveries.values()].filter(
      ({ isExcused }) => withExcused || !isExcused,
    );
    return Array.from(
      groupBy(awaited, ({ address }) => address),
      ([address, { length }]) =>
        `the actor ${address} waits for the acks of ${length} of its events`,
    );
  }

  excuseAll(): void {
    for (const delivery of this.#deliveries.values()) delivery.isExcused = true;
  }

  note(address: string, name: string, message: unknown, answer: unknown): void {
    if (name === 'pull') this.#notePull(address, message as Pull, answer as Pulled);
    else if (name === 'settle') this.#noteSettle(address, message as Settle, answer as number[]);
    else if (name === 'disconnect') this.#noteDisconnect(address, message as Disconnect);
    else if (name === 'ackAndPublish') {
      const ack = message as AckAndPublish;
      this.#deliveries.delete(keyOf(address, ack, ack.lease));
    } else if (name === 'take' && parseAddress(address).kind === 'task') {
      const { epoch, instance } = message as TaskLease;
      const { leaseMs } = answer as { leaseMs: number };
      this.#tasks.set(address as Address<TaskProtocol>, { epoch, instance, leaseMs });
    }
  }

  /** Forgets the deliveries that have ended without a word, as when their subscription was deleted. */
  async review(): Promise<void> {
    await this.#extend([...this.#deliveries.values()], 0);
  }

  /**
   * Renews the leases for a move of the time. Resolves to how far it may move, since a task's
   * lease has a fixed length.
   */
  async renew(nowMs: number, untilMs: number): Promise<number> {
    const short = [...this.#deliveries.values()].filter((each) => each.heldUntilMs < untilMs);
    await this.#extend(short, untilMs - nowMs);
    for (const delivery of short) delivery.heldUntilMs = untilMs;
    // An agent acks its inbox's event when it has finished the task.
    if (this.#deliveries.size === 0) this.#tasks.clear();
    await Promise.all(
      Array.from(this.#tasks, async ([address, { epoch, instance }]) => {
        const renewal = { epoch, instance, changes: [], updateId: null, memo: null };
        await this.#ask(address, 'reply', renewal).catch(() => this.#tasks.delete(address));
      }),
    );
    return Math.min(
      untilMs,
      ...Array.from(this.#tasks.values(), (task) => nowMs + task.leaseMs / 2),
    );
  }

  async #extend(deliveries: readonly Delivery[], moveMs: number): Promise<void> {
    const settlement = { kind: 'extend', ackTimeoutMs: Math.max(0, moveMs) + MARGIN_MS } as const;
    const cursors = groupBy(deliveries, (each) => cursorKey(each.address, each));
    await Promise.all(
      Array.from(cursors.values(), async (own) => {
        const { address, subscription, generation } = own[0] as Delivery;
        const leases = own.map(({ lease }) => lease);
        const settle = { subscription, generation, leases, settlement };
        const stale = await this.#ask(address, 'settle', settle).catch(() => [...leases.keys()]);
        this.#noteSettle(address, settle, stale);
      }),
    );
  }

  #notePull(address: string, { subscription, holder }: Pull, pulled: Pulled): void {
    const { generation, leased } = pulled;
    // A poll's leases are left to run out: nobody is known to be working on them.
    if (!leased || !holder.isConnection) return;
    this.#begun += leased.offsets.length;
    leased.offsets.forEach((offset, index) => {
      const delivery: Delivery = {
        address: address as Address<PartitionProtocol>,
        subscription,
        generation,
        lease: [offset, leased.deliveryCounts[index] as number],
        puller: holder.puller,
        isExcused: false,
        heldUntilMs: 0,
      };
      this.#deliveries.set(keyOf(address, delivery, delivery.lease), delivery);
    });
  }

  #noteSettle(address: string, settle: Settle, stale: readonly number[]): void {
    const { leases, settlement } = settle;
    const staleOnes = new Set(stale);
    leases.forEach((lease, index) => {
      const key = keyOf(address, settle, lease);
      const delivery = this.#deliveries.get(key);
      if (settlement.kind !== 'extend' || staleOnes.has(index)) this.#deliveries.delete(key);
      else if (delivery) delivery.heldUntilMs = 0;
    });
  }

  #noteDisconnect(address: string, { puller }: Disconnect): void {
    for (const [key, each] of this.#deliveries)
      if (each.address === address && each.puller === puller) this.#deliveries.delete(key);
  }
}
