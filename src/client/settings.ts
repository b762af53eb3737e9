import { WebSocket } from '#platform';
import { ignore } from '../lib/async.js';
import type { Clock } from '../lib/clock.js';
import { MeshError } from '../model/errors.js';
import { clientClock } from './clock.js';
import { RETRY_FOR_MS } from './retry.js';
import type { AnyTopics, Schemas } from './topics.js';
import { Validators } from './validators.js';

/** What the client needs of a WebSocket. Both the standard one and that of `ws` have it. */
export interface WebSocketLike {
  addEventListener(type: 'open', listener: () => void): void;
  addEventListener(type: 'message', listener: (event: { data: unknown }) => void): void;
  addEventListener(type: 'error', listener: (event: object) => void): void;
  addEventListener(type: 'close', listener: (event: { code: number }) => void): void;
  send(text: string): void;
  close(): void;
  terminate?(): void;
  /** Used in place of `send` and the `message` event, by a socket that does better with lines. */
  sendLines?(lines: readonly string[]): void;
  onLines?(listener: (lines: string[]) => void): void;
}

export type WebSocketConstructor = new (
  url: string,
  protocol: string,
  options: { headers: Record<string, string> },
) => WebSocketLike;

/** docs/client.md describes each option. */
export interface ClientOptions<Topics = AnyTopics> {
  readonly url: string | readonly string[];
  readonly token?: string | (() => string | PromiseLike<string>);
  readonly schemas?: Schemas<Topics>;
  readonly signal?: AbortSignal;
  readonly retryForMs?: number;
  readonly maxQueuedBytes?: number;
  readonly heartbeatMs?: number;
  readonly exactNumbers?: boolean;
  readonly haltsOn?: (error: MeshError) => boolean;
  readonly onError?: (error: MeshError) => void;
  readonly WebSocket?: WebSocketConstructor;
}

const QUEUED_BYTES_MAX = 64 * 1024 * 1024;
const HEARTBEAT_MS = 5000;

/** A node that sends nothing for this many heartbeat intervals counts as gone. */
export const SILENT_BEATS_MAX = 3;

export interface ClientSettings extends Required<
  Omit<ClientOptions, 'url' | 'token' | 'schemas' | 'signal'>
> {
  readonly nodes: Nodes;
  /** A function is asked for each request and connection. */
  readonly token: ClientOptions['token'];
  readonly validators: Validators;
  readonly clock: Clock;
}

export function settingsOf(options: ClientOptions): ClientSettings {
  const { token, schemas = {}, exactNumbers = false, onError = ignore } = options;
  return {
    nodes: new Nodes([options.url].flat()),
    token,
    validators: new Validators(schemas, exactNumbers),
    retryForMs: countOf(options.retryForMs ?? RETRY_FOR_MS, 'retryForMs'),
    maxQueuedBytes: countOf(options.maxQueuedBytes ?? QUEUED_BYTES_MAX, 'maxQueuedBytes'),
    heartbeatMs: countOf(options.heartbeatMs ?? HEARTBEAT_MS, 'heartbeatMs'),
    exactNumbers,
    haltsOn: options.haltsOn ?? (() => false),
    // In a microtask, so that a listener can neither throw into the client nor re-enter it.
    onError: (error) => queueMicrotask(() => onError(error)),
    WebSocket: options.WebSocket ?? WebSocket,
    clock: clientClock,
  };
}

export function countOf(value: number, name: string): number {
  if (Number.isSafeInteger(value) && value >= 1) return value;
  throw new MeshError('INVALID_CONFIG', `${name} must be a whole number, at least 1`);
}

/** The URLs of a mesh. A client stays with one until it fails. */
class Nodes {
  readonly #urls: string[];

  constructor(urls: readonly string[]) {
    if (urls.length === 0) throw new MeshError('INVALID_CONFIG', 'url must name at least one node');
    this.#urls = urls.map(baseOf);
  }

  get all(): readonly string[] {
    return this.#urls;
  }

  get current(): string {
    return this.#urls[0] as string;
  }

  /** Several connections may report the same node; only the first moves on. */
  moveOnFrom(url: string): void {
    if (url === this.current) this.#urls.push(...this.#urls.splice(0, 1));
  }
}

function baseOf(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search) {
    throw new MeshError(
      'INVALID_CONFIG',
      'url must be an http or https address without credentials or a query, such as http://127.0.0.1:10105',
    );
  }
  return url.origin + url.pathname.replace(/\/+$/, '');
}
