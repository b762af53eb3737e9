export const { WebSocket } = globalThis as { WebSocket?: unknown };

/** Not a timer, which a background tab would hold back for a second or more. */
export function soon(callback: () => void): void {
  queueMicrotask(callback);
}
