import { sendRequest, type MeshRequest } from '../../client/http.js';
import { type ClientSettings, settingsOf } from '../../client/settings.js';
import type { Assignment, ConnectorStatus, Definition } from '../../model/connectors/definition.js';
import type { MeshAddress } from './protocol.js';

export interface WorkerIdentity {
  readonly id: string;
  /** The process id. */
  readonly boot: string;
  readonly address: string;
  readonly expiresInMs: number;
}

/** The mesh's routes for connectors. Each call tries its nodes in turn for `retryForMs`. */
export class MeshApi {
  readonly #settings: ClientSettings;
  readonly #tenant: Record<string, string>;

  /** `tenant` is for an admin token, which belongs to none. */
  constructor({ url, token }: MeshAddress, retryForMs: number, tenant?: string) {
    this.#settings = settingsOf({ url, token, retryForMs });
    this.#tenant = tenant === undefined ? {} : { tenant };
  }

  /** That of the token. */
  async tenant(): Promise<string> {
    return (await this.#call<{ tenant: string }>('/connector/tenant', { method: 'GET' })).tenant;
  }

  /** The config stays here. */
  async claim(definition: Definition, worker: string, boot: string): Promise<number> {
    const body = { definition: { ...definition, config: {} }, worker, boot };
    return (await this.#post<{ generation: number }>('/connector/claim', body)).generation;
  }

  /** Resolves to the sink's backlog. */
  async report(
    connectorId: string,
    report: { generation: number; status: ConnectorStatus; expiresInMs: number },
  ): Promise<number | null> {
    const body = { connectorId, ...report };
    return (await this.#post<{ backlog: number | null }>('/connector/report', body)).backlog;
  }

  async offset(connectorId: string, signal: AbortSignal): Promise<string> {
    const request = { method: 'GET', signal } as const;
    return (await this.#call<{ offset: string }>('/connector/offset', request, { connectorId }))
      .offset;
  }

  async checkReady(connectorId: string, signal: AbortSignal): Promise<void> {
    await this.#call('/connector/ready', { method: 'GET', signal }, { connectorId });
  }

  async storeOffset(connectorId: string, offset: string, generation: number): Promise<void> {
    await this.#post('/connector/offset', { connectorId, offset, generation });
  }

  async heartbeat(kind: 'register' | 'heartbeat', worker: WorkerIdentity): Promise<Assignment[]> {
    const path = `/admin/connector-workers/${kind}`;
    return (await this.#post<{ assignments: Assignment[] }>(path, worker)).assignments;
  }

  async leave({ id, boot }: WorkerIdentity): Promise<void> {
    await this.#post('/admin/connector-workers/leave', { id, boot });
  }

  #post<T>(path: string, body: object): Promise<T> {
    return this.#call(path, { body: JSON.stringify(body) });
  }

  async #call<T>(route: string, request: Omit<MeshRequest, 'path'>, query = {}): Promise<T> {
    const path = `${route}?${new URLSearchParams({ ...query, ...this.#tenant }).toString()}`;
    return JSON.parse(await sendRequest(this.#settings, { path, ...request })) as T;
  }
}
