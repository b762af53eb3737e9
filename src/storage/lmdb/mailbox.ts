import type { Mailbox, MailboxEntry, MailboxPost } from '../ports/index.js';
import { type Environment, asPromise, takeBytes } from './environment.js';
import { LAST, type Table } from './table.js';

export class LmdbMailbox implements Mailbox {
  readonly #environment: Environment;
  readonly #entries: Table<Uint8Array, [target: string, position: number]>;

  constructor(environment: Environment) {
    this.#environment = environment;
    this.#entries = environment.binaryTable('mailbox');
  }

  post(posts: readonly MailboxPost[]): Promise<void> {
    return this.#environment.write(() => {
      for (const { target, bytes } of posts) {
        this.#entries.put([target, this.#environment.next('mailbox-position')], bytes);
      }
    });
  }

  targets(): Promise<string[]> {
    return asPromise(() => {
      const targets: string[] = [];
      let [row] = this.#entries.range({ limit: 1 });
      while (row) {
        targets.push(row.key[0]);
        [row] = this.#entries.range({ start: [row.key[0], LAST], limit: 1 });
      }
      return targets;
    });
  }

  depth(): Promise<number> {
    return asPromise(() => this.#entries.size);
  }

  peek(target: string, maxBytes: number): Promise<MailboxEntry[]> {
    return asPromise(() => takeBytes(this.#waiting(target), maxBytes));
  }

  remove(target: string, throughPosition: number): Promise<void> {
    const range = { start: [target], end: [target, throughPosition + 1] };
    return this.#environment.write(() => this.#entries.removeRange(range));
  }

  *#waiting(target: string): Iterable<MailboxEntry> {
    for (const { key, value } of this.#entries.range({ start: [target], end: [target, LAST] }))
      yield { position: key[1], bytes: value };
  }
}
