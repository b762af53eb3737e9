import type { Database } from 'lmdb';
import type { Mailbox, MailboxEntry, MailboxPost } from '../ports/index.js';
import { type Environment, LAST, reading, takeBytes } from './environment.js';

export class LmdbMailbox implements Mailbox {
  readonly #environment: Environment;
  readonly #entries: Database<Uint8Array, [target: string, position: number]>;

  constructor(environment: Environment) {
    this.#environment = environment;
    this.#entries = environment.binaryTable('mailbox');
  }

  post(posts: readonly MailboxPost[]): Promise<void> {
    return this.#environment.write(() => {
      for (const { target, bytes } of posts) {
        this.#entries.putSync([target, this.#environment.next('mailbox-position')], bytes);
      }
    });
  }

  targets(): Promise<string[]> {
    return reading(() => {
      const targets: string[] = [];
      let [key] = this.#entries.getKeys({ limit: 1 });
      while (key) {
        targets.push(key[0]);
        [key] = this.#entries.getKeys({ start: [key[0], LAST], limit: 1 });
      }
      return targets;
    });
  }

  depth(): Promise<number> {
    return reading(() => (this.#entries.getStats() as { entryCount: number }).entryCount);
  }

  peek(target: string, maxBytes: number): Promise<MailboxEntry[]> {
    return reading(() => {
      const entries = this.#entries
        .getRange({ start: [target], end: [target, LAST] })
        .map(({ key: [, position], value: bytes }) => ({ position, bytes }));
      return takeBytes(entries, maxBytes);
    });
  }

  remove(target: string, throughPosition: number): Promise<void> {
    return this.#environment.write(() => {
      const range = { start: [target], end: [target, throughPosition + 1] };
      for (const key of [...this.#entries.getKeys(range)]) this.#entries.removeSync(key);
    });
  }
}
