import type { DeadLetterBody } from '../ingress/admin/dead-letters.js';
import { type AdminOptions, adminApi, adminJson } from './admin.js';
import { report } from './output.js';
import { type PageOptions, printPages } from './pages.js';
import type { Columns } from './table.js';
import { counted } from './units.js';

const PATH = '/admin/dead-letters';
const PAGE_ENTRIES = 500;
/** The server answers only when it has been through every entry. */
const RESOLVE_MS_MAX = 3_600_000;

interface DeadLetterOptions extends AdminOptions, PageOptions {
  readonly topic?: string;
  readonly subscription?: string;
  readonly from?: string;
  readonly to?: string;
  readonly all?: boolean;
}

type DeadLetterEntry = DeadLetterBody & { event: { id: string; type: string } };

const COLUMNS: Columns<DeadLetterEntry> = {
  ID: ({ id }) => id,
  TIME: ({ time }) => time,
  SUBSCRIPTION: ({ subscriptionId }) => subscriptionId,
  EVENT: ({ event }) => event.id,
  TYPE: ({ event }) => event.type,
  ATTEMPTS: ({ attempts }) => attempts,
  REASON: ({ reason }) => reason,
};

export async function list(words: readonly string[], options: DeadLetterOptions): Promise<void> {
  const { topic, ids } = readWords(words, options);
  if (ids.length > 0) throw new Error('give the topic once: as an argument or with --topic');
  const { subscription: subscriptionId, from, to } = options;
  await printPages(
    await adminApi(options),
    {
      path: PATH,
      query: { topic, subscriptionId, from, to },
      member: 'entries',
      pageSize: PAGE_ENTRIES,
      columns: COLUMNS,
      ifEmpty: `no dead letters from ${topic}`,
    },
    options,
  );
}

export async function replay(words: readonly string[], options: DeadLetterOptions): Promise<void> {
  const answer = await resolve<{ replayed: number; skipped: number }>('replay', words, options);
  const skipped =
    answer.skipped > 0 ? `; skipped ${answer.skipped} whose subscription is gone` : '';
  await report(options, answer, [`replayed ${counted(answer.replayed, 'dead letter')}${skipped}`]);
}

export async function discard(words: readonly string[], options: DeadLetterOptions): Promise<void> {
  const { all, subscription, from, to } = options;
  if ((readWords(words, options).ids[0] ?? all ?? subscription ?? from ?? to) === undefined) {
    throw new Error(
      'say what to discard: ids from the list, --subscription, --from, --to or --all',
    );
  }
  const answer = await resolve<{ discarded: number }>('discard', words, options);
  await report(options, answer, [`discarded ${counted(answer.discarded, 'dead letter')}`]);
}

/** The first word is the topic, unless --topic is. */
function readWords(words: readonly string[], options: DeadLetterOptions) {
  const [topic, ...ids] = options.topic === undefined ? words : [options.topic, ...words];
  if (topic === undefined) throw new Error('name a topic, as in: actormesh dead-letters orders');
  return { topic, ids };
}

async function resolve<T>(
  action: string,
  words: readonly string[],
  options: DeadLetterOptions,
): Promise<T> {
  const { topic, ids } = readWords(words, options);
  const { subscription: subscriptionId, from, to, all } = options;
  return adminJson<T>(options, `${PATH}/${action}`, {
    method: 'POST',
    query: { topic },
    body: { entries: ids.length > 0 ? ids : undefined, subscriptionId, from, to, all },
    silenceMsMax: RESOLVE_MS_MAX,
  });
}
