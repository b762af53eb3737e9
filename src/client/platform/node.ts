import http from 'node:http';
import https from 'node:https';
import { text } from 'node:stream/consumers';
import type { HttpResponse, HttpRequest } from './exchange.js';

export { WebSocket } from 'ws';

/** Calls back once the input that has already arrived is handled, so that one batch takes it all. */
export function soon(callback: () => void): void {
  setImmediate(callback);
}

/** Not `fetch`, which in Node takes several times the CPU, and an agent posts twice for each task. */
export async function exchange(
  url: string,
  { body, ...options }: HttpRequest,
): Promise<HttpResponse> {
  const { request } = /^https:/i.test(url) ? https : http;
  const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
    request(url, options, resolve).on('error', reject).end(body);
  });
  return { status: response.statusCode ?? 0, text: await text(response) };
}
