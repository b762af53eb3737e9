// A back end that keeps a mesh's definitions in one JSON file, for one server at a time:
//   await createServer({ data: './data' }, { backEnd: fileBackEnd('./definitions.json') });
import { open, readFile, rename, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { MeshError } from 'actormesh';

export function fileBackEnd(path) {
  return {
    name: 'json-file',
    async open({ fail }) {
      const meta = await openFileMetaStore(path, fail);
      return { meta, close: () => meta.sync() };
    },
  };
}

export async function openFileMetaStore(path, fail) {
  let { lastRevision, entries } = await load(path);
  let lastCommit = Promise.resolve();
  const sync = async () => void (await Promise.allSettled([lastCommit]));
  const waiting = [];
  const watchers = new Set();
  const under = (prefix) => [...entries.values()].filter(({ key }) => key.startsWith(prefix));

  /** All writes that are waiting share one save, since a start claims 256 shards at once. */
  async function commit() {
    const next = new Map(entries);
    const changes = waiting.splice(0).map(({ key, revision, value }) => {
      if ((next.get(key)?.revision ?? 0) !== revision) return undefined;
      const change = { key, value: value && Buffer.from(value), revision: ++lastRevision };
      if (value === null) next.delete(key);
      else next.set(key, change);
      return change;
    });
    await save(path, lastRevision, next).catch((cause) => {
      // The file may now be ahead of memory, which only a new start puts right.
      const error = new MeshError('UNAVAILABLE', 'cannot write the definitions', { cause });
      fail(error);
      throw error;
    });
    entries = next;
    for (const change of changes.filter(Boolean)) {
      for (const { prefix, onChange } of watchers) {
        if (change.key.startsWith(prefix)) onChange(change);
      }
    }
    return changes;
  }

  return {
    get: async (key) => entries.get(key),
    list: async (prefix) => under(prefix),
    sync,
    async compareAndSet(key, revision, value) {
      const index = waiting.push({ key, revision, value }) - 1;
      if (index === 0) lastCommit = sync().then(commit);
      return (await lastCommit)[index] !== undefined;
    },
    async watch(prefix, onChange) {
      const watcher = { prefix, onChange };
      for (const entry of under(prefix)) onChange(entry);
      watchers.add(watcher);
      return () => void watchers.delete(watcher);
    },
  };
}

async function load(path) {
  const text = await readFile(path, 'utf8').catch((error) => {
    if (error.code !== 'ENOENT') throw error;
    return '{"lastRevision": 0, "rows": []}';
  });
  const { lastRevision, rows } = JSON.parse(text);
  const entries = rows.map((row) => [row.key, { ...row, value: Buffer.from(row.value, 'base64') }]);
  return { lastRevision, entries: new Map(entries) };
}

async function save(path, lastRevision, entries) {
  const rows = [...entries.values()].map((row) => ({
    ...row,
    value: row.value.toString('base64'),
  }));
  // Definitions hold secrets, such as those of webhooks.
  const options = { mode: 0o600, flush: true };
  await writeFile(`${path}.new`, JSON.stringify({ lastRevision, rows }), options);
  await rename(`${path}.new`, path);
  const folder = await open(dirname(path));
  await folder.sync().finally(() => folder.close());
}
