import type { HttpResponse, HttpRequest } from './exchange.js';

export const { WebSocket } = globalThis as { WebSocket?: unknown };

/** Not a timer, which a background tab would hold back for a second or more. */
export function soon(callback: () => void): void {
  queueMicrotask(callback);
}

export async function exchange(url: string, request: HttpRequest): Promise<HttpResponse> {
  const response = await fetch(url, request);
  return { status: response.status, text: await response.text() };
}
