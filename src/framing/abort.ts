/** Like the promise, but rejects with the signal's own reason as soon as that aborts. */
export async function abortable<T>(
  pending: T | Promise<T>,
  signal: AbortSignal | undefined,
): Promise<T> {
  if (!signal) return pending;
  let onAbort!: () => void;
  const aborted = new Promise<void>((resolve) => (onAbort = resolve));
  if (signal.aborted) onAbort();
  signal.addEventListener('abort', onAbort);
  const settling = Promise.resolve(pending);
  await Promise.race([Promise.allSettled([settling]), aborted]);
  signal.removeEventListener('abort', onAbort);
  signal.throwIfAborted();
  return settling;
}
