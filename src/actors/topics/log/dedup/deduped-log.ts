import type { Position } from '../../../../model/topic.js';
import type { LogExtent } from '../../../../storage/ports/index.js';
import type { ActorContext, TurnEnd } from '../../../runtime/actor.js';
import type { Appended, EventMessage } from '../../protocol.js';
import { type EventBatch, eventsOf, toBatches } from '../batch.js';
import type { BaseLog, LogReader, PartitionLog, WindowUpkeep } from '../partition-log.js';
import { TurnFailure } from '../turn-failure.js';
import { IdIndex, idOf } from './id-index.js';
import { IdsInDoubt } from './ids-in-doubt.js';

/**
 * A partition's log behind its topic's `dedupe`: an event whose id is in the index never reaches the
 * log. The ids of the others are added when the turn is sealed, since a broker gives offsets only then.
 * An event with a note is the mesh's own copy of another, and passes.
 */
export class DedupedLog implements PartitionLog {
  readonly isDense: boolean;
  readonly isShared: boolean;
  readonly reader: LogReader;
  readonly dedup: WindowUpkeep;
  readonly #log: BaseLog;
  readonly #index: IdIndex;
  readonly #inDoubt: IdsInDoubt | undefined;
  readonly #failure = new TurnFailure();
  /** The first copies of this turn's ids. Those that it appended have NaN until it is sealed. */
  readonly #offsets = new Map<string, number>();
  #appended: { ids: readonly (string | undefined)[]; offsets: readonly number[] }[] = [];
  /** The answers with repeats, which wait for their offsets. */
  #answers: { ids: readonly string[]; offsets: number[] }[] = [];

  constructor(context: ActorContext, log: BaseLog, windowMs: () => number | undefined) {
    const index = new IdIndex(context, windowMs);
    this.#log = log;
    this.#index = index;
    this.#inDoubt = log.isShared ? new IdsInDoubt(context, log, index) : undefined;
    this.isDense = log.isDense;
    this.isShared = log.isShared;
    this.reader = log.reader;
    this.dedup = new BothUpkeep(log.dedup, index);
  }

  get extent(): LogExtent {
    return this.#log.extent;
  }

  /** With `keepRepeats` the ids do not tell events apart, so they are neither looked up nor added. */
  append(batches: readonly EventBatch[], keepRepeats = false): Promise<Appended> {
    if (keepRepeats || !this.#index.isOn) return this.#log.append(batches, keepRepeats);
    return this.#appendNew(batches);
  }

  async appendMail(messages: readonly EventMessage[]): Promise<void> {
    if (!this.#index.isOn) {
      await this.#log.appendMail(messages);
      return;
    }
    const ids = new Map<Uint8Array, string>();
    for (const { body } of messages)
      for (const { json, key, note } of body) if (!note) ids.set(json, idOf(json, key));
    const unseen = await this.#unseenAmong([...ids.values()]);
    const kept: (string | undefined)[] = [];
    const offsets = await this.#log.appendMail(messages, ({ json, note }) => {
      const id = note ? undefined : ids.get(json);
      const isKept = id === undefined || unseen.delete(id);
      if (isKept) kept.push(id);
      return isKept;
    });
    this.#noteAppended(kept, offsets);
  }

  seal(): ReturnType<PartitionLog['seal']> {
    return this.#index.isOpen || this.#inDoubt ? this.#sealWithIds() : this.#log.seal();
  }

  refresh(exactly: boolean): Promise<void> {
    return this.#log.refresh(exactly);
  }

  follow(): void {
    this.#log.follow();
  }

  locate(position: Position): Promise<number> {
    return this.#log.locate(position);
  }

  locateLastBytes(bytes: number): Promise<number> {
    return this.#log.locateLastBytes(bytes);
  }

  async trim(beforeOffset: number): Promise<void> {
    await this.#inDoubt?.beforeTrim(beforeOffset);
    await this.#log.trim(beforeOffset);
  }

  async destroy(): Promise<void> {
    await this.#index.destroy();
    await this.#log.destroy();
  }

  dispose(): void {
    this.#index.dispose();
    this.#log.dispose();
  }

  async #appendNew(batches: readonly EventBatch[]): Promise<Appended> {
    const ids: string[] = [];
    for (const { texts, table } of batches)
      texts.forEach((json, at) => ids.push(idOf(json, table.keys[at] ?? null)));
    const unseen = await this.#unseenAmong(ids);
    if (unseen.size === ids.length) {
      const appended = await this.#log.append(batches);
      this.#noteAppended(ids, appended.offsets);
      return appended;
    }

    const isNew = ids.map((id) => unseen.delete(id));
    const ifNew = (_: unknown, at: number) => isNew[at];
    const appended = await this.#log.append(toBatches(batches.flatMap(eventsOf).filter(ifNew)));
    this.#noteAppended(ids.filter(ifNew), appended.offsets);
    // The log's own window knows the retries of what was stored before the setting was made.
    const retries = new Set(appended.duplicates);
    let passed = 0;
    const duplicates = isNew.flatMap((own, at) => (!own || retries.has(passed++) ? at : []));
    const offsets: number[] = [];
    this.#answers.push({ ids, offsets });
    return { offsets, duplicates };
  }

  #unseenAmong(ids: readonly string[]): Promise<Set<string>> {
    return this.#failure.attempt(async () => {
      await this.#inDoubt?.beforeAppend();
      const asked = ids.filter((id) => !this.#offsets.has(id));
      const found = await this.#index.find(asked);
      const unseen = new Set<string>();
      asked.forEach((id, at) => {
        const offset = found[at];
        if (offset === undefined) unseen.add(id);
        else this.#offsets.set(id, offset);
      });
      return unseen;
    });
  }

  #noteAppended(ids: readonly (string | undefined)[], offsets: readonly number[]): void {
    for (const id of ids) if (id !== undefined) this.#offsets.set(id, NaN);
    this.#appended.push({ ids, offsets });
  }

  async #sealWithIds(): Promise<TurnEnd['commit']> {
    const commit = await this.#log.seal();
    for (const { ids, offsets } of this.#appended) {
      this.#index.add(ids, offsets);
      if (this.#answers.length > 0)
        ids.forEach((id, at) => id && this.#offsets.set(id, offsets[at] ?? NaN));
    }
    for (const { ids, offsets } of this.#answers)
      for (const id of ids) offsets.push(this.#offsets.get(id) ?? NaN);
    this.#appended = [];
    this.#answers = [];
    this.#offsets.clear();
    this.#failure.endTurn();
    this.#inDoubt?.endTurn();
    if (this.#index.isOpen) await this.#index.endTurn();
    return commit;
  }
}

/** The window's upkeep, with the turns that the index needs. */
class BothUpkeep implements WindowUpkeep {
  readonly #window: WindowUpkeep;
  readonly #index: IdIndex;

  constructor(window: WindowUpkeep, index: IdIndex) {
    this.#window = window;
    this.#index = index;
  }

  get firstOffset(): number {
    return this.#window.firstOffset;
  }

  get hasExpired(): boolean {
    return this.#window.hasExpired;
  }

  get wakeAtMs(): number {
    return Math.min(this.#window.wakeAtMs, this.#index.wakeAtMs);
  }

  expire(): Promise<void> {
    return this.#window.expire();
  }
}
