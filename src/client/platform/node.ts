export { WebSocket } from 'ws';

/** Calls back once the input that has already arrived is handled, so that one batch takes it all. */
export function soon(callback: () => void): void {
  setImmediate(callback);
}
