/**
 * The plain statement of key order: which of the unsettled events may be delivered now. It walks
 * them all, in the order of their offsets. While a queue has a `holder`, only that may take from it.
 */
export function findReady(unsettled, { ordering, maxAttempts }, nowMs) {
  const queues = new Map();
  const ready = [];
  for (const event of unsettled) {
    const key = ordering === 'none' ? null : event.key;
    const isFirst = !queues.has(key);
    const queue = queues.get(key) ?? { holder: null, isClosed: false };
    if (key !== null) queues.set(key, queue);

    // An event that has failed, or has only one try left, goes out with no other of its key.
    const isLastAttempt = event.failures + 1 >= maxAttempts;
    const goesAlone = ordering === 'strict' || event.failures > 0 || isLastAttempt;

    if (event.lease) queue.holder = event.lease.holder;
    else if (event.outcome === 'blocked' || (goesAlone && !isFirst)) queue.isClosed = true;
    else if (event.dueMs > nowMs) queue.isClosed = true;
    else if (!queue.isClosed) ready.push({ event, queue, isLastAttempt });
    if (goesAlone) queue.isClosed = true;
  }
  return ready;
}
