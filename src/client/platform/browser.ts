import type { HttpResponse, HttpRequest } from './exchange.js';

export const { WebSocket } = globalThis as { WebSocket?: unknown };

/** Not a timer, which a background tab would hold back for a second or more. */
export function soon(callback: () => void): void {
  queueMicrotask(callback);
}

/** A browser cannot tell sleep from the time being set ahead, and sleep is far more common. */
export function sleptMsOf(jumpMs: number): number {
  return jumpMs;
}

export async function exchange(url: string, request: HttpRequest): Promise<HttpResponse> {
  const response = await fetch(url, request);
  return { status: response.status, text: await response.text() };
}
