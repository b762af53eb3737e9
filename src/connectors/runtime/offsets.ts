import { OFFSET_LENGTH_MAX } from '../../model/connectors/definition.js';
import type { MeshApi } from './mesh-api.js';

/** A source's position: at once in memory, and soon after in the mesh, under its generation. */
export class Offsets {
  readonly #api: MeshApi;
  readonly #id: string;
  readonly #generation: number;
  #confirmed: string | undefined;
  #stored: string | undefined;

  constructor(api: MeshApi, id: string, generation: number) {
    this.#api = api;
    this.#id = id;
    this.#generation = generation;
  }

  get stored(): string | undefined {
    return this.#stored;
  }

  /** Where a run starts. */
  async position(signal: AbortSignal): Promise<string | undefined> {
    this.#confirmed ??= this.#stored = await this.#api.offset(this.#id, signal);
    return this.#confirmed || undefined;
  }

  advance(position: string | undefined): void {
    if (position !== undefined && position.length > OFFSET_LENGTH_MAX)
      throw new Error(`the source's position is longer than ${OFFSET_LENGTH_MAX} characters`);
    this.#confirmed = position ?? this.#confirmed;
  }

  /** Stores the latest position, unless that is stored already. Calls must not overlap. */
  async store(): Promise<void> {
    const latest = this.#confirmed;
    if (latest === undefined || latest === this.#stored) return;
    await this.#api.storeOffset(this.#id, latest, this.#generation);
    this.#stored = latest;
  }
}
