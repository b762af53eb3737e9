import { sleep, systemClock } from '../../../model/clock.js';
import { BadSetting, type Source, type SourceRecord } from '../../index.js';
import type { SourceConfig } from './settings.js';
import { openTable } from './open.js';
import type { Marks, PageRequest, PageRow, Shape } from './table.js';

interface Position {
  /** The names of the columns that `after` has values of. */
  readonly order: readonly string[];
  readonly after: Marks;
}

export const pollTable: Source<SourceConfig> = async function* (config, context) {
  const { signal, log } = context;
  const table = await openTable(config, signal);
  try {
    const { order, key } = orderOf(config, await table.describe());
    const names = order.map(({ name }) => name);
    let after = marksOf(context.position, names);
    if (order[0].isNullable)
      log.warn({ column: config.column }, 'rows are not read while it is null');
    const recordOf = ({ marks, data }: PageRow): SourceRecord => ({
      id: JSON.stringify(marks),
      key: key.map((name) => marks[names.indexOf(name)]).join('/'),
      type: 'jdbc.row',
      subject: config.table,
      data,
    });
    yield { records: [] };

    for (;;) {
      // Transactions commit out of order. The wait lets those that hold a value up to this one
      // commit before the position passes it, and needs neither a clock nor a column of times.
      const upTo = await table.highest(order[0]);
      await sleep(systemClock, config.pollMs, signal);
      if (signal.aborted) return;
      if (upTo === undefined) continue;

      const { columns } = await table.describe();
      let rows: PageRow[];
      do {
        rows = await table.readPage({ columns, order, after, upTo, limit: config.pageRows });
        const last = rows.at(-1);
        if (!last) break;
        after = last.marks;
        const position: Position = { order: names, after };
        yield { records: rows.map(recordOf), position: JSON.stringify(position) };
      } while (rows.length === config.pageRows);
    }
  } finally {
    await table.close();
  }
};

/** With the key in it the order has no ties, so a page may end anywhere. */
function orderOf({ column, key: givenKey }: SourceConfig, { columns, primaryKey }: Shape) {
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

function marksOf(position: string | undefined, names: readonly string[]): Marks | undefined {
  if (position === undefined) return undefined;
  const { order, after } = JSON.parse(position) as Position;
  if (order.join() === names.join()) return after;
  throw new BadSetting(
    ['column', 'key'],
    `the stored position is in the order of ${order.join(', ')}; a new id starts over`,
  );
}
