import type { TlsFiles } from '../../lib/tls-files.js';

/** docs/configuration.md describes each. */
export interface KafkaSettings {
  readonly brokers: readonly string[];
  readonly replicationFactor?: number;
  readonly tls: TlsFiles & { readonly enabled: boolean };
  readonly sasl?: {
    readonly mechanism: 'PLAIN' | 'SCRAM-SHA-256' | 'SCRAM-SHA-512' | 'OAUTHBEARER';
    readonly username?: string;
    readonly password?: string;
    readonly token?: string;
  };
}
