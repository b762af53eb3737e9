import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { ActorState } from '../../../../../dist/src/actors/runtime/actor-state.js';
import { ActorLog } from '../../../../../dist/src/actors/topics/log/actor-log.js';
import { toBatches } from '../../../../../dist/src/actors/topics/log/batch.js';
import { EventCache } from '../../../../../dist/src/actors/topics/log/event-cache.js';
import { range } from '../../../../../dist/src/lib/collections.js';
import { MeshError } from '../../../../../dist/src/model/errors.js';
import { digestOf } from '../../../../../dist/src/model/event/digest.js';
import { DEFAULT_LIMITS } from '../../../../../dist/src/model/limits.js';
import { memoryStorage } from '../../../../simulation/world/memory-storage.js';
import { interceptWrites } from '../../../../support/storage.js';

const WINDOW_MS = DEFAULT_LIMITS.retryWindowMs;
const STEP_MS = WINDOW_MS / 8;
const ACTOR = 'partition/default/p';
const EVENT = { json: Buffer.from('{}'), key: null, expiresAtMs: null, trace: null };

/** Runs a log in turns, as its actor would, under clocks that the test sets. */
class Owner {
  wallMs = 1e12;
  uptimeMs = 0;
  epoch = 1;
  windowMemory = { bytes: 0 };
  /** The write that fails, counted from now. It takes effect first if `isApplied`. */
  fault = undefined;
  storage = interceptWrites({ ...memoryStorage(), mailbox: {} }, async (_, write) => {
    if (!this.fault || this.fault.after-- > 0) return write();
    if (this.fault.isApplied) await write();
    this.fault = undefined;
    throw new MeshError('UNAVAILABLE', 'away');
  });
  #active;

  /** A failure ends the actor, as it would in the runtime. */
  async turn(act = () => undefined) {
    try {
      const { log, state, fence } = (this.#active ??= await this.#start());
      if (log.dedup.hasExpired) await log.dedup.expire();
      const result = await act(log);
      const commit = log.seal();
      const change = state.takeChange();
      await (commit ? commit(change) : change && this.storage.state.write(fence, change));
      return result;
    } catch (error) {
      if (error.message !== 'away') throw error;
      this.passivate();
      return this.turn(act);
    }
  }

  publish(digests) {
    return this.turn((log) =>
      log.append(toBatches(digests.map((digest) => ({ ...EVENT, digest })))),
    );
  }

  passivate() {
    this.#active?.log.dispose();
    this.#active = undefined;
  }

  handOver(uptimeMs) {
    this.passivate();
    this.epoch += 1;
    this.uptimeMs = uptimeMs;
  }

  async #start() {
    const { storage, windowMemory } = this;
    const fence = { actor: ACTOR, shard: 0, epoch: this.epoch };
    const state = new ActorState((await storage.state.claim(fence)).entries);
    const clock = {
      now: () => this.uptimeMs,
      wallMs: () => this.wallMs,
      uptimeMs: () => this.uptimeMs,
    };
    const writeAhead = (puts) => storage.state.write(fence, { puts, deletes: [] });
    const processId = `process ${this.epoch}`;
    const context = {
      storage,
      fence,
      state,
      clock,
      writeAhead,
      processId,
      charge() {},
      announce() {},
    };
    const deps = { limits: DEFAULT_LIMITS, cache: new EventCache(), windowMemory };
    return { log: await ActorLog.claim(context, deps), state, fence };
  }
}

const DIGESTS = range(20_000).map((n) => digestOf(String(n)));
const steps = fc.array(
  fc.oneof(
    {
      weight: 4,
      arbitrary: fc.record({ from: fc.nat(2000), count: fc.constantFrom(1, 9, 300, 700) }),
    },
    {
      weight: 3,
      arbitrary: fc.record({ waitMs: fc.constantFrom(1, STEP_MS + 1, 50_000, 119_000) }),
    },
    fc.record({ wallMs: fc.constantFrom(-1e9, 1e9) }),
    fc.record({ restartAtMs: fc.constantFrom(0, 1e7) }),
    fc.record({ fault: fc.record({ after: fc.nat(6), isApplied: fc.boolean() }) }),
    fc.constantFrom({ passivate: true }, { trim: true }),
  ),
  { maxLength: 40, size: 'max' },
);

t.test('an event is known for the whole window and then forgotten, whatever happens', async (t) => {
  const holds = fc.asyncProperty(steps, async (steps) => {
    const owner = new Owner();
    /** The offset of each stored event, and when it came, in the time that the mesh was up. */
    const stored = new Map();
    let [nowMs, endOffset, disturbedAtMs] = [0, 0, 0];
    for (const { from, count, waitMs, wallMs, restartAtMs, fault, passivate, trim } of steps) {
      nowMs += waitMs ?? 0;
      owner.uptimeMs += waitMs ?? 0;
      owner.wallMs += waitMs ?? wallMs ?? 0;
      if (fault) owner.fault = { ...fault };
      if (passivate) owner.passivate();
      if (trim) await owner.turn((log) => log.trim(log.extent.endOffset));
      if (restartAtMs !== undefined) {
        owner.handOver(restartAtMs);
        disturbedAtMs = nowMs;
        await owner.turn();
      }
      if (!count) continue;
      const { offsets } = await owner.publish(DIGESTS.slice(from, from + count));
      offsets.forEach((offset, index) => {
        const first = stored.get(from + index);
        if (first?.offset === offset) {
          assert(nowMs - Math.max(first.atMs, disturbedAtMs) <= WINDOW_MS + 2 * STEP_MS, 'too old');
          return;
        }
        assert(!first || nowMs - first.atMs > WINDOW_MS, 'stored twice');
        assert.equal(offset, endOffset++, 'taken for another event');
        stored.set(from + index, { offset, atMs: nowMs });
      });
    }
    owner.uptimeMs += 2 * WINDOW_MS;
    await owner.turn();
    assert.deepEqual(await owner.storage.log.read(`digests/${ACTOR}`, 0, 1), []);
    owner.passivate();
    assert.equal(owner.windowMemory.bytes, 0);
  });
  await t.resolves(
    fc.assert(holds, { seed: 20_261_225, numRuns: 150, includeErrorInReport: true }),
  );
});

t.test('a fingerprint alone is no match, and takes little memory', async (t) => {
  const owner = new Owner();
  await owner.publish(DIGESTS);
  await owner.publish([digestOf('the one that has them saved')]);
  t.ok(owner.windowMemory.bytes < 10 * DIGESTS.length, `${owner.windowMemory.bytes} bytes`);
  const [first, second] = DIGESTS[12_345];
  const alike = [
    [first, second % 2 ? second - 1 : second + 1],
    [(first + 2 ** 40) % 2 ** 48, second],
  ];
  t.strictSame(await owner.publish([...alike, [first, second]]), {
    offsets: [20_001, 20_002, 12_345],
    duplicates: [2],
  });
});
