import { firstOf, sum } from '../../../../lib/collections.js';
import type { PartitionLog } from '../../log/partition-log.js';
import type { Flows } from '../cursor/flows.js';
import type { QueuedEvent } from '../cursor/key-queue.js';
import { currentLabel, labelOf } from '../cursor/policy.js';
import { ATTEMPT_KINDS, type AttemptKind, type CursorEnvironment } from '../cursor/types.js';
import type { CursorReader, ReadOutcome } from '../cursor-reader.js';
import type { CursorState } from '../cursor-state.js';
import type { PullServer, Serving } from '../pull-server.js';
import { FlowSpill } from './flow-spill.js';
import { PermitClient, type PermitOptions } from './permits.js';

/** How long leases wait for a cursor to read to the end of the log, where other flows may be. */
const CATCH_UP_MS_MAX = 1000;
const LABELS_PER_TURN = 1000;
/** Last attempts come first, since they are the oldest. */
const KINDS = ATTEMPT_KINDS.toReversed();

interface FlowControlOptions extends PermitOptions {
  readonly log: PartitionLog;
  readonly state: CursorState;
  readonly reader: CursorReader;
  readonly server: PullServer;
}

/** Leases the events of a cursor that has a limit or `fairBy`: each flow in turn, and with permits. */
export class FlowControl {
  readonly permits: PermitClient | undefined;
  readonly #flows: Flows;
  readonly #options: FlowControlOptions;
  readonly #spill: FlowSpill;
  /** The open deliveries that had no current label when the cursor was made. */
  #unlabelledLeases: QueuedEvent[];
  #behindSinceMs: number | undefined;
  #isCatchingUp = false;

  constructor(flows: Flows, options: FlowControlOptions) {
    const { cursor } = options.state;
    this.#flows = flows;
    this.#options = options;
    this.#spill = new FlowSpill(options.state, flows);
    this.permits = flows.policy.isLimited ? new PermitClient(cursor, flows, options) : undefined;
    const leased = cursor.events.leases.all().flatMap((lease) => lease.openEvents());
    this.#unlabelledLeases = leased.filter(
      ({ flow }) => currentLabel(flows.policy, flow) === undefined,
    );
  }

  /** Whether it will soon know more, so that pulls which have room should not be answered yet. */
  get isDeciding(): boolean {
    const mayGetSome = KINDS.some((kind) => this.#flows.expected(kind) > 0);
    return this.#isCatchingUp || (mayGetSome && this.permits?.isAsking === true);
  }

  /** By the cursor's clock. */
  get nextTurnAtMs(): number {
    const flows = this.#flows;
    const mayAdmit = !this.permits?.isAsking && this.#room > 0;
    const hasTakers = mayAdmit && this.#kinds.some((kind) => flows.eligible(kind) > 0);
    if (hasTakers || flows.unlabelled.size > 0) return 0;
    return Math.min(this.#spill.nextTurnAtMs, this.permits?.nextTurnAtMs ?? Infinity);
  }

  /** Takes the place of `PullServer.lease`. Resolves to whether it has made room to read on. */
  async lease(
    serving: Serving,
    outcome: ReadOutcome | 'idle',
    env: CursorEnvironment,
  ): Promise<boolean> {
    const { server, reader } = this.#options;
    const isOpen = outcome !== 'idle';
    await this.#spill.refill(env);
    const hasDropped = await this.#label();
    this.permits?.receive(env.nowMs);

    const hasMadeRoom = (await this.#spill.evict(env)) || hasDropped;
    this.#noteReading(hasMadeRoom && outcome === 'enough' ? 'cutShort' : outcome, env.nowMs);
    if (isOpen) {
      this.#admit(this.#room);
      server.review(true);
      const refill = async (missing: number) =>
        this.#admit(missing) || (await this.#spill.refill(env)) || reader.refill();
      await server.lease(serving, { refill });
      // That may have admitted the next events of keys that other consumers hold.
      server.review(true);
      await server.lease(serving, { refill: () => Promise.resolve(false) });
    }
    this.permits?.request(this.#kinds, this.#room, env.nowMs);
    return hasMadeRoom;
  }

  #noteReading(outcome: ReadOutcome | 'idle', nowMs: number): void {
    const isBehind = outcome === 'cutShort' && this.#flows.policy.scheme !== '';
    if (isBehind) this.#behindSinceMs ??= nowMs;
    else if (outcome !== 'enough') this.#behindSinceMs = undefined;
    this.#isCatchingUp = isBehind && nowMs - (this.#behindSinceMs ?? 0) < CATCH_UP_MS_MAX;
  }

  /** The kinds of attempts that a parked pull can take. */
  get #kinds(): AttemptKind[] {
    return KINDS.filter((kind) => this.#options.server.pulls.takersOf(kind).size > 0);
  }

  /** How many more events the parked pulls can take than are admitted. */
  get #room(): number {
    const { server, state } = this.#options;
    const { free } = state.cursor.events.schedule;
    return this.#isCatchingUp ? 0 : server.demand - sum(this.#kinds, (kind) => free[kind].size);
  }

  /** Without a limit, an event is admitted as soon as its turn has come. Returns whether any was. */
  #admit(max: number): boolean {
    const flows = this.#flows;
    const room = this.permits || this.#isCatchingUp ? 0 : max;
    let count = 0;
    for (const kind of this.#kinds)
      for (let next; count < room && (next = flows.next(kind)); count++) flows.admit(next);
    return count > 0;
  }

  /** Reads again the events that were read under other options. True if the filters dropped any. */
  async #label(): Promise<boolean> {
    const { log, state, reader } = this.#options;
    const { cursor } = state;
    const ready = firstOf(this.#flows.unlabelled, LABELS_PER_TURN).flatMap(
      ({ next }) => next ?? [],
    );
    const events = [...this.#unlabelledLeases.splice(0), ...ready];
    if (events.length === 0) return false;
    const before = cursor.events.size;
    events.sort((a, b) => a.offset - b.offset);
    const logged = await log.reader.lookUp(events.map(({ offset }) => offset));
    for (const [index, event] of events.entries()) {
      const found = logged[index];
      if (cursor.events.get(event.offset) !== event) continue;
      if (found && event.deliveryCount === 0 && reader.wants(found) === false) cursor.drop(event);
      else cursor.events.setFlow(event, labelOf(this.#flows.policy, found ?? {}));
    }
    return cursor.events.size < before;
  }
}
