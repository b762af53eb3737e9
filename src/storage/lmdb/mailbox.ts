import type { Mailbox, MailboxEntry } from '../ports/index.js';
import { type Environment, asPromise, takeBytes } from './environment.js';
import { LAST } from './table.js';

export function lmdbMailbox(environment: Environment): Mailbox {
  const entries = environment.binaryTable<[target: string, position: number]>('mailbox');

  function* entriesOf(target: string): Iterable<MailboxEntry> {
    for (const { key, value } of entries.range({ start: [target], end: [target, LAST] }))
      yield { position: key[1], bytes: value };
  }

  return {
    post: (posts) =>
      environment.write(() => {
        for (const { target, bytes } of posts)
          entries.put([target, environment.next('mailbox-position')], bytes);
      }),

    targets: () =>
      asPromise(() => {
        const targets: string[] = [];
        let [row] = entries.range({ limit: 1 });
        while (row) {
          targets.push(row.key[0]);
          [row] = entries.range({ start: [row.key[0], LAST], limit: 1 });
        }
        return targets;
      }),

    depth: () => asPromise(() => entries.size),

    peek: (target, maxBytes) => asPromise(() => takeBytes(entriesOf(target), maxBytes)),

    remove(target, throughPosition) {
      const range = { start: [target], end: [target, throughPosition + 1] };
      return environment.write(() => entries.removeRange(range));
    },
  };
}
