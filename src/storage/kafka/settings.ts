/** docs/configuration.md describes each. */
export interface KafkaSettings {
  readonly brokers: readonly string[];
  readonly replicationFactor?: number;
  readonly tls: {
    readonly enabled: boolean;
    readonly caFile?: string;
    readonly certFile?: string;
    readonly keyFile?: string;
  };
  readonly sasl?: {
    readonly mechanism: 'PLAIN' | 'SCRAM-SHA-256' | 'SCRAM-SHA-512' | 'OAUTHBEARER';
    readonly username?: string;
    readonly password?: string;
    readonly token?: string;
  };
}
