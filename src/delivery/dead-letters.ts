import type { DeadLetterQuery } from '../actors/topics/dead-letter-protocol.js';
import type { DeadLetterNote } from '../actors/topics/log/batch.js';
import { originalOf } from '../actors/topics/partition/dead-letter.js';
import { partitionAddresses } from '../actors/topics/protocol.js';
import { unshared } from '../lib/bytes.js';
import { sum } from '../lib/collections.js';
import { MeshError } from '../model/errors.js';
import { checkTopicName, deadLetterTopicOf } from '../model/names.js';
import { ANSWER_BYTES } from './budget/read-size.js';
import { withReserved } from './budget/reserved-reads.js';
import type { DeliveryDependencies, ReadingDependencies } from './dependencies.js';

/** Events after which a page takes no more. */
const PAGE_BYTES = 4 * 1024 * 1024;
const ENTRY_ID = /^(\d{1,4})-(\d{1,15})$/;

/** Which of a topic's unresolved dead letters are meant. Every field that is given must match. */
export interface DeadLetterSelection extends Pick<
  DeadLetterQuery,
  'subscriptionId' | 'fromMs' | 'toMs'
> {
  /** The topic that the events were published to. */
  readonly topic: string;
  readonly entries?: readonly string[];
}

export interface DeadLetter {
  readonly id: string;
  /** The event as it was published. */
  readonly json: Uint8Array;
  readonly note: DeadLetterNote;
}

/** A page of entries, oldest first. Pass `next` as `start` to get the one after it. */
export function browseDeadLetters(
  deps: ReadingDependencies,
  tenant: string,
  selection: DeadLetterSelection,
  page: { max: number; start?: string },
) {
  return withReserved(deps.sendBudget, PAGE_BYTES + ANSWER_BYTES, () =>
    readPage(deps, tenant, selection, page),
  );
}

async function readPage(
  deps: DeliveryDependencies,
  tenant: string,
  selection: DeadLetterSelection,
  { max, start }: { max: number; start?: string },
): Promise<{ entries: DeadLetter[]; next: string | null }> {
  const [firstPartition, firstOffset] =
    start === undefined ? [0, 0] : parseEntryId(start, 'cursor');
  const entries: DeadLetter[] = [];
  const queries = await queriesFor(deps, tenant, selection);
  for (const { partition, address, query } of queries.slice(firstPartition)) {
    let fromOffset = partition === firstPartition ? firstOffset : 0;
    while (fromOffset < query.endOffset) {
      // One more than fits shows whether there is another page.
      const wanted = { ...query, fromOffset, max: max + 1 - entries.length };
      const page = await deps.node.ask(address, 'browseDeadLetters', wanted);
      const isFull = sum(entries, ({ json }) => json.length) >= PAGE_BYTES;
      for (const { offset, json, note } of page.deadLetters) {
        const id = `${partition}-${offset}`;
        if (isFull || entries.length === max) return { entries, next: id };
        entries.push({ id, json: unshared(originalOf(json, note)), note });
      }
      fromOffset = page.nextOffset;
    }
  }
  return { entries, next: null };
}

/** Replays entries to the subscriptions that failed them, or discards them. */
export async function resolveDeadLetters(
  deps: DeliveryDependencies,
  tenant: string,
  selection: DeadLetterSelection,
  action: 'replay' | 'discard',
  max = Infinity,
): Promise<{ resolved: number; skipped: number }> {
  const totals = { resolved: 0, skipped: 0 };
  for (const { address, query } of await queriesFor(deps, tenant, selection)) {
    for (let fromOffset = 0; fromOffset < query.endOffset && totals.resolved < max;) {
      const wanted = {
        ...query,
        fromOffset,
        max: max - totals.resolved,
        replay: action === 'replay',
      };
      const { resolved, skipped, nextOffset } = await deps.node.ask(
        address,
        'resolveDeadLetters',
        wanted,
      );
      totals.resolved += resolved;
      totals.skipped += skipped;
      fromOffset = nextOffset;
    }
  }
  return totals;
}

/** Each ends where its partition ends now, so a replay that fails again is not replayed again. */
async function queriesFor(
  { catalog, node }: DeliveryDependencies,
  tenant: string,
  { topic: name, entries, ...narrowing }: DeadLetterSelection,
) {
  checkTopicName(name);
  const named = entries?.map((id, index) => parseEntryId(id, `entries[${index}]`));
  await catalog.fresh();
  const topic = catalog.topic(tenant, deadLetterTopicOf(name));
  return Promise.all(
    (topic ? partitionAddresses(topic) : []).map(async (address, partition) => {
      const query: Omit<DeadLetterQuery, 'fromOffset' | 'max'> = {
        ...narrowing,
        offsets: named?.filter(([own]) => own === partition).map(([, offset]) => offset),
        endOffset: await node.ask(address, 'locate', 'latest'),
      };
      return { partition, address, query };
    }),
  );
}

function parseEntryId(id: string, field: string): [partition: number, offset: number] {
  const match = ENTRY_ID.exec(id);
  if (match) return [Number(match[1]), Number(match[2])];
  throw new MeshError(
    'INVALID_REQUEST',
    `${field} must be an id from the list of dead letters, such as 0-17`,
  );
}
