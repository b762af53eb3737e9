import { defineFormat } from '../../../storage/ports/format.js';
import { type Entries, sizeOf, type Value, walk } from './entries.js';
import { Run, runKeys, type RunStart } from './run.js';
import type { StoreSettings } from './settings.js';

/** Runs count as of one size down to this part of the largest. */
const SIZE_RATIO = 4;
/** A turn makes at most so many runs, one by a flush and one by a merge. */
const FREED_PER_TURN = 2;

/** The runs that count, oldest first. Null says that the store was being destroyed. */
const manifestFormat = defineFormat<{ id: string; start: RunStart; into: string | null }[] | null>(
  "a sorted store's list of runs",
  1,
);

/**
 * A store's runs, and their merging. A step of a merge moves the lowest keys of its inputs to the end
 * of its output, which counts from its first step on. So a merge survives a restart, and needs no
 * room for a second copy.
 */
export class Runs {
  /** Whether the last owner began to destroy the store, but did not commit. */
  readonly wasDestroyed: boolean;
  readonly #settings: StoreSettings;
  readonly #key: string;
  #live: Run[];
  /** Their logs go once a commit has left them out of the manifest. */
  #dropped: Run[];
  #isChanged: boolean;

  constructor(settings: StoreSettings) {
    const { name, context } = settings;
    this.#settings = settings;
    this.#key = `${name}/runs`;
    const manifest = context.state.get(this.#key, manifestFormat);
    this.wasDestroyed = this.#isChanged = manifest === null;
    this.#live = (manifest ?? []).map(({ id, start, into }) =>
      Object.assign(new Run(settings, id, start), { into }),
    );
    this.#dropped = context.state
      .keys(runKeys(name))
      .map((key) => key.slice(runKeys(name).length))
      .filter((id) => !this.#live.some((run) => run.id === id))
      .map((id) => new Run(settings, id));
  }

  /** Oldest first. */
  get all(): readonly Run[] {
    return this.#live;
  }

  get isMerging(): boolean {
    return this.#live.some(({ into }) => into !== null);
  }

  get hasWork(): boolean {
    return this.isMerging || this.#dropped.length > 0 || this.#live.some((run) => run.isTrimDue);
  }

  /** Frees some of what earlier turns gave up. It must come before this turn's other upkeep. */
  async free(): Promise<void> {
    for (const run of this.#dropped.slice(0, FREED_PER_TURN))
      if (await run.free()) this.#dropped.splice(this.#dropped.indexOf(run), 1);
    await this.#live.find((run) => run.isTrimDue)?.trim();
  }

  /** Drops what has been deleted from the runs' fronts, and the runs that have nothing to give. */
  async shrink(): Promise<void> {
    for (const run of this.#live.filter(({ from, start }) => from !== start.key)) {
      this.#isChanged = true;
      if (!(await run.moveStart())) this.drop([run]);
    }
    const cutoff = this.#settings.expiry?.cutoff() ?? -Infinity;
    // Only the oldest may go, since any other hides older values.
    for (let run; (run = this.#live[0]) && (run.values === 0 || run.newest < cutoff);)
      this.drop([run]);
  }

  drop(runs: readonly Run[]): void {
    for (const run of runs) run.dispose();
    this.#dropped.push(...runs);
    this.#live = this.#live.filter((run) => !runs.includes(run));
    this.#isChanged = true;
  }

  /** Stores sorted entries that are newer than all the runs. */
  async add({ keys, values }: Entries): Promise<void> {
    const entries: Entries = { keys: [], values: [] };
    const keep = this.keeper(entries, this.#live);
    keys.forEach((key, at) => keep(key, values[at] ?? null));
    const [firstKey] = entries.keys;
    if (firstKey === undefined) return;
    const last = this.#live.at(-1);
    // Keys that only ever rise need no merge. But a run that keeps growing would never expire.
    if (last?.into === null && last.lastKey < firstKey && !this.#settings.expiry)
      return last.append(entries);
    await this.#insert(this.#live.length).append(entries);
  }

  /** Collects entries, but for tombstones and expired values that hide nothing in the older runs. */
  keeper(kept: Entries, older: readonly Run[]): (key: string, value: Value) => void {
    const { expiry } = this.#settings;
    const cutoff = expiry?.cutoff() ?? -Infinity;
    return (key, value) => {
      const live = value && expiry && expiry.timeOf(value) < cutoff ? null : value;
      if (!live && !older.some(({ from, lastKey }) => from <= key && key <= lastKey)) return;
      kept.keys.push(key);
      kept.values.push(live);
    };
  }

  startMerge(inputs: readonly Run[]): void {
    const into = this.#settings.context.clock.randomId();
    for (const run of inputs) run.into = into;
    this.#isChanged ||= inputs.length > 0;
  }

  /** Does one step of the newest merge, so that small runs do not pile up behind a long one. */
  async merge(bytesMax: number): Promise<void> {
    this.#startDueMerge();
    const into = this.#live.findLast((run) => run.into !== null)?.into;
    if (!into) return;
    const inputs = this.#live.filter((run) => run.into === into);
    const position = this.#live.findIndex((run) => run.into === into);
    const older = this.#live.slice(0, position);
    const entries: Entries = { keys: [], values: [] };
    const keep = this.keeper(entries, older);
    let bytes = 0;
    const next = await walk(inputs, {}, (key, value) => {
      keep(key, value);
      return (bytes += sizeOf(key, value)) < bytesMax;
    });

    if (entries.keys.length > 0) {
      // There is no output before the first step, or if all of it has been deleted since.
      const output = older.find(({ id }) => id === into) ?? this.#insert(position);
      for (const run of inputs) run.into = output.id;
      await output.append(entries);
    }
    if (next === undefined) this.drop(inputs);
    else for (const run of inputs) run.deleteBefore(next);
    await this.shrink();
    this.#startDueMerge();
  }

  /** Puts the manifest into the state, if it has changed. */
  store(): void {
    if (!this.#isChanged) return;
    this.#isChanged = false;
    const { state } = this.#settings.context;
    const manifest = this.#live.map(({ id, start, into }) => ({ id, start, into }));
    if (manifest.length > 0) state.set(this.#key, manifestFormat, manifest);
    else state.delete(this.#key);
  }

  async destroy(): Promise<void> {
    const { context } = this.#settings;
    this.drop(this.#live);
    if (this.#dropped.length > 0) {
      await context.writeAhead([[this.#key, manifestFormat.encode(null)]]);
      context.state.set(this.#key, manifestFormat, null);
    }
    for (const run of this.#dropped.splice(0)) await run.destroy();
    this.store();
  }

  dispose(): void {
    for (const run of this.#live) run.dispose();
  }

  #insert(position: number): Run {
    const run = new Run(this.#settings, this.#settings.context.clock.randomId());
    this.#live.splice(position, 0, run);
    this.#isChanged = true;
    return run;
  }

  /**
   * Divides the runs that are newer than any merge into tiers, and merges one that is full. A tier
   * ends with the last run that is about as large as the largest, so each is smaller than the last.
   */
  #startDueMerge(): void {
    const { mergeRuns } = this.#settings.sizes;
    const rest = this.#live.slice(this.#live.findLastIndex(({ into }) => into !== null) + 1);
    while (rest.length >= mergeRuns) {
      const largest = Math.max(...rest.map(({ bytes }) => bytes));
      const tier = rest.splice(
        0,
        rest.findLastIndex((run) => run.bytes >= largest / SIZE_RATIO) + 1,
      );
      if (tier.length >= mergeRuns) this.startMerge(tier);
    }
  }
}
