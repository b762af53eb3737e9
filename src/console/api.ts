export interface SubscriptionFigures {
  readonly subscriptionId: string;
  readonly topic: string;
  readonly name: string;
  readonly paused: boolean;
  readonly backlog: number;
  readonly inFlight: number;
  readonly blockedKeys: number;
  readonly deadLettered: number;
  readonly lostToRetention: number;
  readonly oldestUnackedAgeMs: number | null;
}

export interface Overview {
  readonly readOnly: boolean;
  readonly tenants: readonly string[];
  readonly nodes: readonly { boot: string; published: number; delivered: number; acked: number }[];
  readonly subscriptions: readonly SubscriptionFigures[] | null;
}

export interface TopicSummary {
  readonly name: string;
  readonly partitions: number;
  readonly retentionMs: number | null;
  readonly retentionIsDefault: boolean;
  readonly createdAt: string;
}

export interface CloudEvent {
  readonly id: string;
  readonly type: string;
  readonly partitionkey?: string | number | boolean;
  readonly data?: unknown;
}

export class ApiError extends Error {
  readonly status: number;

  constructor(message: string, status: number) {
    super(message);
    this.status = status;
  }
}

type Query = Record<string, string | undefined>;

/** Numbers keep their spelling, where the browser can do that, so a 64-bit id is shown as it is. */
export function parseExactly(text: string): unknown {
  const { rawJSON } = JSON as { rawJSON?: (source: string) => unknown };
  return JSON.parse(text, (_, value: unknown, context?: { source?: string }) => {
    const source = typeof value === 'number' ? context?.source : undefined;
    return rawJSON && source !== undefined && source !== String(value) ? rawJSON(source) : value;
  });
}

export function urlOf(path: string, query: Query): URL {
  const url = new URL(`..${path}`, import.meta.url);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  return url;
}

/** The server's routes, as one operator sees them in one tenant. */
export class Api {
  readonly tenant: string;
  readonly #token: string;

  constructor(token: string, tenant: string) {
    this.#token = token;
    this.tenant = tenant;
  }

  get<T>(path: string, query: Query = {}): Promise<T> {
    return this.#call(path, query, {});
  }

  /** Text is sent as it is. */
  post<T>(path: string, body: object | string = {}, query: Query = {}): Promise<T> {
    return this.#call(path, query, {
      method: 'POST',
      body: typeof body === 'string' ? body : JSON.stringify(body),
    });
  }

  delete<T>(path: string): Promise<T> {
    return this.#call(path, {}, { method: 'DELETE' });
  }

  async #call<T>(path: string, query: Query, init: RequestInit): Promise<T> {
    const headers = { authorization: `Bearer ${this.#token}` };
    const response = await fetch(urlOf(path, { ...query, tenant: this.tenant }), {
      ...init,
      headers,
      cache: 'no-store',
    }).catch(() => {
      throw new ApiError('The server cannot be reached.', 0);
    });
    const isJson = response.headers.get('content-type')?.includes('json');
    const body = isJson ? parseExactly(await response.text()) : {};
    if (response.ok) return body as T;
    // The routes of tasks have a word in `error`, and the text in `message`.
    const { error, message = error } = body as { error?: string; message?: string };
    throw new ApiError(message ?? `The server answered ${response.status}.`, response.status);
  }
}
