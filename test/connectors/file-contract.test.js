import { appendFileSync, existsSync, mkdirSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { connectorContract } from '../contracts/index.js';

/** Puts a folder where the file was. */
const outageOf = (path) => ({
  begin() {
    renameSync(path, `${path}.away`);
    mkdirSync(path);
  },
  end() {
    rmSync(path, { recursive: true });
    renameSync(`${path}.away`, path);
  },
});

connectorContract(t, {
  className: 'file',
  source(_, { folder }) {
    const path = join(folder, 'in.jsonl');
    const put = (items) =>
      appendFileSync(path, items.map((item) => `${JSON.stringify(item)}\n`).join(''));
    return { config: { path, pollMs: 20 }, put, outage: outageOf(path) };
  },
  sink(_, { folder }) {
    const path = join(folder, 'out.jsonl');
    const lines = () =>
      existsSync(path) ? readFileSync(path, 'utf8').split('\n').slice(0, -1) : [];
    return {
      config: { path },
      read: () => lines().map((line) => JSON.parse(line).data),
      outage: outageOf(path),
    };
  },
});
