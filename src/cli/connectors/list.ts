import type { ConnectorStatus } from '../../model/connectors/definition.js';
import { adminJson } from '../admin.js';
import { report } from '../output.js';
import { type Columns, table } from '../table.js';
import type { RunOptions } from './run.js';
import { urlsOf } from './urls.js';

type ConnectorRow = ConnectorStatus &
  Record<'id' | 'className' | 'mode' | 'topic', string> & { owner: string | null };

const COLUMNS: Columns<ConnectorRow> = {
  CONNECTOR: ({ id }) => id,
  PLUGIN: ({ className }) =>
    className.replace(/^org\.apache\.eventmesh\.connector\.(\w+)\..*/, '$1'),
  MODE: ({ mode }) => mode,
  TOPIC: ({ topic }) => topic,
  WORKER: ({ owner }) => owner,
  STATE: ({ state }) => state,
  'RATE/S': ({ rate }) => rate,
  LAG: ({ lag }) => lag,
  'LAST ERROR': ({ lastError, lastErrorAtMs }) =>
    lastError && `${new Date(lastErrorAtMs ?? 0).toISOString()} ${lastError}`,
};

export async function list(options: RunOptions): Promise<void> {
  const url = urlsOf(options.adminUrl ?? options.url)[0]?.href;
  const connectors = await adminJson<ConnectorRow[]>({ ...options, url }, '/admin/connectors');
  const lines = connectors.length > 0 ? table(COLUMNS, connectors) : ['no connectors'];
  await report(options, connectors, lines);
}
