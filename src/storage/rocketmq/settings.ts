/** docs/configuration.md describes each. */
export interface RocketMqSettings {
  readonly nameServers: readonly string[];
  readonly cluster?: string;
  readonly group: string;
  readonly accessKey?: string;
  readonly secretKey?: string;
}
