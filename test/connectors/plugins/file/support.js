import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Json } from 'actormesh/connectors';
import { file } from '../../../../dist/src/connectors/plugins/file/index.js';
import { scratchFolder } from '../../../support/folders.js';
import { eventually } from '../../../support/wait.js';

const readFile = await file.source.load();

/** Follows a file until `stop`. `records`, `values` and `warnings` grow. */
export function follow(t, path, { position, ...config } = {}) {
  const ending = new AbortController();
  const run = { records: [], values: [], warnings: [], position };
  const context = { position, signal: ending.signal, warn: (text) => run.warnings.push(text) };
  const done = (async () => {
    const settings = file.source.config.parse({ path, pollMs: 5, settleMs: 0, ...config });
    for await (const { records, position = run.position } of readFile(settings, context)) {
      for (const record of records) {
        run.records.push(record);
        run.values.push(
          record.fault
            ? { fault: record.fault }
            : record.data instanceof Json
              ? record.data.value
              : record.data,
        );
      }
      run.position = position;
    }
  })().catch((error) => (run.error = error));
  run.until = async (count) => {
    await eventually(() => run.error ?? run.values.length >= count, `${count} records`);
    if (run.error) throw run.error;
    return run.values;
  };
  /** Resolves to all values, once this one has come. */
  run.upTo = async (value) => {
    await eventually(() => run.error ?? run.values.includes(value), value);
    if (run.error) throw run.error;
    return run.values;
  };
  run.stop = async () => {
    ending.abort();
    await done;
    return run.position;
  };
  t.teardown(run.stop);
  return run;
}

export function saved(name, content) {
  const path = join(scratchFolder(), name);
  writeFileSync(path, content);
  return path;
}
