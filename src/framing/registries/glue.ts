import type { Format, Resolver } from '../schema.js';
import { cachingResolver, type RegistryOptions } from './cache.js';

/** The one call that is used of `Glue` from `@aws-sdk/client-glue`. */
export interface GlueClient {
  getSchemaVersion(
    input: { SchemaVersionId: string },
    options: { abortSignal: AbortSignal },
  ): Promise<{ SchemaDefinition?: string; DataFormat?: Format; Status?: string }>;
}

/** The client is the application's, and with it the region, the credentials and the retries. */
export function glueResolver(client: GlueClient, options: RegistryOptions = {}): Resolver {
  return cachingResolver(options, async (ref, abortSignal) => {
    if (!('uuid' in ref)) return undefined;
    try {
      const found = await client.getSchemaVersion({ SchemaVersionId: ref.uuid }, { abortSignal });
      const { SchemaDefinition: schema = '', DataFormat: format, Status: status } = found;
      if (!format || !status) throw new Error("Glue's answer holds no schema");
      return { format, schema, status };
    } catch (error) {
      if (error instanceof Error && error.name === 'EntityNotFoundException') return undefined;
      throw error;
    }
  });
}
