import { cleaned } from '../framing/errors.js';
import { confluentResolver, glueResolver } from '../framing/registries/index.js';
import { keyOf, type Resolver, type Schema, type SchemaRef } from '../framing/schema.js';
import { ignore, settlesWithin } from '../lib/async.js';
import type { Clock } from '../lib/clock.js';
import type { Logger } from '../lib/logger.js';
import { MeshError } from '../model/errors.js';
import { OWN_REGISTRY } from '../model/framing.js';
import type { SchemaFinder } from './pool.js';
import type { SchemaStore } from './schema-store.js';

/** How long a batch waits for a lookup, which then goes on without it. */
const LOOKUP_WAIT_MS = 2000;
/** A lookup that failed is not tried again before this, however many consumers are waiting. */
const RETRY_MS = 1000;

/** docs/configuration.md describes each field. */
export interface RegistrySettings {
  readonly name: string;
  readonly type: 'confluent' | 'glue';
  readonly url?: string;
  readonly username?: string;
  readonly password?: string;
  readonly token?: string;
  readonly subject?: string;
  readonly region?: string;
}

/** The registries of the settings, and the mesh's own, each under its name. */
export class Registries implements SchemaFinder {
  readonly #resolvers: ReadonlyMap<string, Resolver>;
  readonly #store: SchemaStore;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #recentFailures = new Map<string, MeshError>();
  readonly #down = new Set<string>();

  constructor(
    resolvers: ReadonlyMap<string, Resolver>,
    { store, clock, logger }: { store: SchemaStore; clock: Clock; logger: Logger },
  ) {
    this.#resolvers = resolvers;
    this.#store = store;
    this.#clock = clock;
    this.#logger = logger;
  }

  scopeOf(tenant: string): string {
    return `${tenant}/${this.#store.removalsOf(tenant)}`;
  }

  async find(tenant: string, ref: SchemaRef): Promise<Schema | undefined> {
    const { registry = OWN_REGISTRY } = ref;
    if (registry === OWN_REGISTRY) return this.#store.find(tenant, ref);
    const failure = this.#recentFailures.get(keyOf(ref));
    if (failure) throw failure;
    const lookup = this.#lookUp(registry, ref);
    if (await settlesWithin(this.#clock, LOOKUP_WAIT_MS, lookup)) return lookup;
    lookup.catch(ignore);
    throw new MeshError('RESOLVER_FAILED', `the registry ${registry} is slow; try again`);
  }

  async #lookUp(registry: string, ref: SchemaRef): Promise<Schema | undefined> {
    try {
      const resolver = this.#resolvers.get(registry);
      if (!resolver) throw new Error("it is missing from this node's runtime.framing.registries");
      const found = await resolver(ref, {});
      if (this.#down.delete(registry)) this.#logger.info({ registry }, 'a registry is up again');
      return found;
    } catch (error) {
      const cause = cleaned(error).message;
      if (!this.#down.has(registry))
        this.#logger.warn({ registry, cause }, 'a registry is down; its events wait');
      this.#down.add(registry);
      const failure = new MeshError(
        'RESOLVER_FAILED',
        `the registry ${registry} failed; try again`,
      );
      this.#recentFailures.set(keyOf(ref), failure);
      this.#clock.after(RETRY_MS, () => this.#recentFailures.delete(keyOf(ref)));
      throw failure;
    }
  }
}

export async function resolverFor(settings: RegistrySettings): Promise<Resolver> {
  if (settings.type === 'confluent') {
    const { url = '', username, password = '', token, subject } = settings;
    const basic = username === undefined ? undefined : { username, password };
    return confluentResolver({ url, basic, bearer: token, subject });
  }
  const { Glue } = await import('@aws-sdk/client-glue').catch((cause: unknown) => {
    const advice = `the registry ${settings.name} needs a package: npm install @aws-sdk/client-glue`;
    throw new MeshError('INVALID_CONFIG', advice, { cause });
  });
  return glueResolver(new Glue({ region: settings.region, endpoint: settings.url }));
}
