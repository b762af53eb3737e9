import { sleep, systemClock } from '../../../lib/clock.js';
import { BadSetting, type Source } from '../../index.js';
import { openTable } from './open.js';
import { TablePoller } from './poller.js';
import type { SourceConfig } from './settings.js';
import type { PageRequest, TableSchema } from './table.js';

export const pollTable: Source<SourceConfig> = async function* (config, context) {
  const { signal, log } = context;
  const table = await openTable(config, signal);
  try {
    const ordering = orderOf(config, await table.describe());
    const poller = new TablePoller(table, config, context, ordering);
    await poller.start();
    if (ordering.order[0].isNullable)
      log.warn({ column: config.column }, 'rows are not read while it is null');
    yield { records: [] };
    while (!signal.aborted) {
      yield* poller.poll();
      await sleep(systemClock, config.pollMs, signal);
    }
  } finally {
    await table.close();
  }
};

/** With the key in it the order has no ties, so a page may end anywhere. */
function orderOf({ column, key: givenKey }: SourceConfig, { columns, primaryKey }: TableSchema) {
  const find = (setting: string, name: string) => {
    const found = columns.find((each) => each.name === name);
    if (!found) throw new BadSetting(setting, `the table has no column "${name}"`);
    return found;
  };
  const key = givenKey ?? primaryKey;
  if (key.length === 0) throw new BadSetting('key', 'the table has no primary key');
  const tieBreakers = key.filter((name) => name !== column).map((name) => find('key', name));
  const order: PageRequest['order'] = [find('column', column), ...tieBreakers];
  return { order, key };
}
