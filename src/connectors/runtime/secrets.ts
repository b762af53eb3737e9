import { unescape } from 'node:querystring';
import type { Definition } from '../../model/connectors/definition.js';
import { type Environment, variablesIn } from '../../model/variables.js';
import type { ConnectorSide } from '../sdk/configure.js';

const MASK = '***';
const URL_PASSWORD = /\/\/[^/:@\s]*:([^\s]+)@/;

const passwordIn = (value: unknown) => URL_PASSWORD.exec(String(value))?.[1];

/** Keeps a connector's secrets out of its errors and logs, where a driver may quote them. */
export class SecretScrubber {
  #secrets: string[] = [];

  /** Any variable may be a secret. */
  constructor({ config }: Definition, environment: Environment) {
    const values = Object.values(config);
    this.#add(variablesIn(values).map((name) => environment[name]));
    this.#add(values.map(passwordIn));
  }

  addFrom({ plugin, config }: ConnectorSide): void {
    this.#add((plugin.secrets ?? []).flatMap((name) => config[name]));
    this.#add(Object.values(config).map(passwordIn));
  }

  scrub(text: string): string {
    return this.#secrets.reduce((rest, secret) => rest.replaceAll(secret, MASK), text);
  }

  #add(values: readonly unknown[]): void {
    const spellings = values
      .filter((value): value is string => typeof value === 'string' && value !== '')
      .flatMap((secret) => [secret, unescape(secret), JSON.stringify(secret).slice(1, -1)]);
    // The longest first, since one may hold another.
    this.#secrets = [...new Set([...this.#secrets, ...spellings])].sort(
      (a, b) => b.length - a.length,
    );
  }
}
