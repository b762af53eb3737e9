import { groupBy, range } from '../../dist/src/lib/collections.js';

export const DEDUPE_TOPIC = 'deduped';
export const DEDUPE = { windowMs: 24 * 3_600_000 };
const SOURCES = ['shop', 'till'];
const KEYS = ['k0', 'k1', 'k2', undefined];
const DELAY_MS_MAX = 2000;
const POLL_MS = 250;

function identityOf(text) {
  const { source, id, partitionkey = '' } = JSON.parse(text);
  return `${source}/${id}/${partitionkey}`;
}

/**
 * Publishes copies of events to a topic with `dedupe`. Each has other data, so that none looks like
 * a retry. `mesh` and `deps` are those of a `LaterLoad`.
 */
export class DedupeLoad {
  history = { copies: [] };
  #mesh;
  #deps;
  #running = [];

  constructor(mesh, deps) {
    this.#mesh = mesh;
    this.#deps = deps;
  }

  /** Starts one publish. */
  step() {
    this.#running.push(this.#publish().catch(this.#deps.fail));
  }

  async finish() {
    await Promise.all(this.#running);
    while (await this.#mesh.isWaiting(DEDUPE_TOPIC)) await this.#deps.sleep(POLL_MS);
  }

  async #publish() {
    const { random, now } = this.#deps;
    const delay = random() < 0.2 ? { delayMs: Math.floor(random() * DELAY_MS_MAX) } : undefined;
    const own = range(1 + Math.floor(random() * 5)).map(() => this.#newCopy());
    const texts = own.map(({ text }) => text);
    await this.#mesh.publish(DEDUPE_TOPIC, texts, delay);
    // A delayed copy is judged only when it is due.
    for (const copy of own)
      Object.assign(copy, { isConfirmed: true, judgedMs: delay ? Infinity : now() });
  }

  /** Half repeat an earlier one, and the others may share an id but not the source or the key. */
  #newCopy() {
    const { random, now } = this.#deps;
    const { copies } = this.history;
    const pick = (choices) => choices[Math.floor(random() * choices.length)];
    const event =
      copies.length > 0 && random() < 0.5
        ? JSON.parse(pick(copies).text)
        : { id: `e${copies.length >> 3}`, source: pick(SOURCES), partitionkey: pick(KEYS) };
    const text = JSON.stringify({ specversion: '1.0', type: 't', ...event, data: copies.length });
    copies.push({ text, startMs: now(), isConfirmed: false, judgedMs: Infinity });
    return copies.at(-1);
  }
}

/** Yields `[promise, detail]` unless the log has the first copy of each event, and no other. */
export function* checkDedupe({ history, log }) {
  const stored = groupBy(log, ({ text }) => identityOf(text));
  for (const [identity, copies] of groupBy(history.copies, ({ text }) => identityOf(text))) {
    const entries = stored.get(identity) ?? [];
    if (entries.length > 1) yield ['stored once', `${identity} is stored ${entries.length} times`];
    if (entries.length === 0 && copies.some(({ isConfirmed }) => isConfirmed))
      yield ['durable', `${identity} was confirmed, but is not in the log`];
    if (entries.length !== 1) continue;
    const kept = copies.find(({ text }) => text === entries[0].text);
    if (!kept) yield ['faithful', `${identity} came out as ${entries[0].text}`];
    else if (copies.some(({ judgedMs }) => judgedMs < kept.startMs))
      yield ['durable', `a later copy of ${identity} is stored, and not the first`];
  }
}
