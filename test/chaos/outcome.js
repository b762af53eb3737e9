import { eventually } from '../support/wait.js';

/** A topic's whole log, read by a tail from its beginning. */
export async function readLog(api, topic) {
  const { logs } = await api.admin('GET', `/topics/${topic}`);
  // An id holds the next offset of each partition, so the one that moved names the event's place.
  const offsetsOf = (id) => id.split(':')[1].split(',').map(Number);
  const tail = await api.sse(`/events/tail?topic=${topic}&from=earliest`);
  await eventually(() => {
    const offsets = tail.lastId && offsetsOf(tail.lastId);
    return offsets && logs.every(({ partition, endOffset }) => offsets[partition] >= endOffset);
  }, 'the end of the log').finally(tail.close);

  let before = logs.map(({ firstOffset }) => firstOffset);
  return tail.messages.flatMap(({ event, id, data }) => {
    const offsets = offsetsOf(id);
    const partition = offsets.findIndex((offset, index) => offset !== before[index]);
    before = offsets;
    if (event === 'gap') return [];
    return { id: JSON.parse(data).id, text: data, partition, offset: offsets[partition] - 1 };
  });
}

async function readDeadLetters(api, topic) {
  const entries = [];
  for (let cursor; cursor !== null;) {
    const query = new URLSearchParams({ topic, max: 1000, ...(cursor && { cursor }) });
    const page = await api.admin('GET', `/dead-letters?${query}`);
    entries.push(...page.entries);
    cursor = page.next;
  }
  return entries;
}

/**
 * The `Outcome`, or undefined while the mesh says that it has work left. `subscriptions` maps each
 * subscription's id to its group.
 */
export async function readOutcome(api, topic, subscriptions, read = readLog) {
  let deadLettered = 0;
  for (const id of subscriptions.keys()) {
    const report = await api.admin('GET', `/subscriptions/${id}`);
    if (report.backlog > 0) return undefined;
    deadLettered += report.deadLettered;
  }
  const entries = await readDeadLetters(api, topic);
  if (entries.length < deadLettered) return undefined;
  const deadLetters = entries.map(({ event, subscriptionId }) => {
    return { id: event.id, group: subscriptions.get(subscriptionId) };
  });
  return { log: await read(api, topic), deadLetters };
}
