import { groupBy } from '../../dist/src/lib/collections.js';

const placeOf = ({ partition, offset }) => `${partition}:${offset}`;

/** Yields `[promise, detail]` wherever the log differs from what anyone was told about it. */
export function* checkLog({ publishes, receipts }, log) {
  const stored = groupBy(log, ({ id }) => id);
  const published = new Map(publishes.map((publish) => [publish.id, publish]));
  const confirmed = publishes.filter(({ confirmedMs }) => confirmedMs < Infinity);

  for (const [id, copies] of stored) {
    if (copies.length > 1)
      yield ['stored once', `${id} is at ${copies.map(placeOf).join(' and ')}`];
  }
  for (const { id, text } of [...log, ...receipts]) {
    if (text !== published.get(id)?.text) yield ['faithful', `${id} came out as ${text}`];
  }
  for (const [verb, sightings] of Object.entries({ confirmed, delivered: receipts })) {
    for (const seen of sightings) {
      const places = stored.get(seen.id)?.map(placeOf);
      if (!places) {
        yield ['durable', `${seen.id} was ${verb}, but is not in the log`];
      } else if (seen.offset !== undefined && !places.includes(placeOf(seen))) {
        yield ['one history', `${seen.id} was ${verb} at ${placeOf(seen)}, but is at ${places}`];
      }
    }
  }
  for (const [key, entries] of groupBy(log, ({ id }) => published.get(id)?.key)) {
    const partitions = new Set(entries.map(({ partition }) => partition));
    if (key && partitions.size > 1) yield ['key order', `${key} is in several partitions`];
  }
  yield* checkOrder(log, publishes);
}

/** Offsets rise, and no event is ahead of one that was confirmed before it was first sent. */
function* checkOrder(log, publishes) {
  const publishesOf = groupBy(publishes, ({ id }) => id);
  for (const entries of groupBy(log, ({ partition }) => partition).values()) {
    const seen = new Set();
    let youngest = { startMs: -Infinity };
    for (const [index, entry] of entries.entries()) {
      if (entry.offset <= entries[index - 1]?.offset) {
        yield ['one history', `${placeOf(entry)} follows ${placeOf(entries[index - 1])}`];
      }
      const first = publishesOf.get(entry.id)?.[0];
      if (!first || seen.has(entry.id)) continue;
      seen.add(entry.id);
      if (first.confirmedMs < youngest.startMs) {
        yield ['one history', `${youngest.id} overtook ${entry.id}, which was confirmed`];
      }
      if (first.startMs > youngest.startMs) youngest = first;
    }
  }
}
