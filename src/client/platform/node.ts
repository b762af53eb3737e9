import http, { type ClientRequest, type IncomingMessage, type RequestOptions } from 'node:http';
import https from 'node:https';
import os from 'node:os';
import { text } from 'node:stream/consumers';
import type { HttpResponse, HttpRequest } from './exchange.js';

export { WebSocket } from 'ws';

/** Calls back once the input that has already arrived is handled, so that one batch takes it all. */
export function soon(callback: () => void): void {
  setImmediate(callback);
}

/** The machine's uptime goes on while it sleeps, and ignores the time being set. */
const uptimeLeadMs = () => os.uptime() * 1000 - performance.now();
let lastLeadMs = uptimeLeadMs();

/** For how much of a jump of the wall clock the machine was asleep. */
export function sleptMsOf(jumpMs: number): number {
  const beforeMs = lastLeadMs;
  lastLeadMs = uptimeLeadMs();
  return Math.min(jumpMs, Math.max(0, Math.round(lastLeadMs - beforeMs)));
}

export async function exchange(url: string, request: HttpRequest): Promise<HttpResponse> {
  const response = await send(url, request);
  return { status: response.statusCode ?? 0, text: await text(response) };
}

/**
 * Resolves once the response's headers have come. Not `fetch`, which in Node takes several times the
 * CPU, gives up after 300 s, refuses some ports, and would turn a topic named `..` into another path.
 */
export function send(
  url: string,
  { body, ...options }: RequestOptions & { readonly body?: string | Uint8Array },
  onRequest?: (request: ClientRequest) => void,
): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    const request = (/^https:/i.test(url) ? https : http).request(url, options, resolve);
    onRequest?.(request);
    request.on('error', reject).end(body);
  });
}
