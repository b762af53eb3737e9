import { backUp, restore as restoreFolder } from '../storage/lmdb/backup.js';
import { type OutputOptions, report } from './output.js';
import { formatSize } from './units.js';

export interface BackupOptions extends OutputOptions {
  readonly data?: string;
}

const dataOf = ({ data }: BackupOptions) =>
  data ?? (process.env.ACTORMESH_STORAGE_DATA || './data');

export async function backup(target: string, options: BackupOptions): Promise<void> {
  const data = dataOf(options);
  const manifest = await backUp(data, target, ({ metaKeys }) => {
    if (metaKeys().join() !== 'home') return;
    throw new Error(
      `${data} belongs to a cluster node, whose events are in NATS; see docs/operations.md`,
    );
  });
  await report(options, manifest, [
    `backed up ${formatSize(manifest.bytes)} from ${data} to ${target}`,
  ]);
}

export async function restore(source: string, options: BackupOptions): Promise<void> {
  const data = dataOf(options);
  const manifest = await restoreFolder(source, data);
  await report(options, manifest, [`restored ${data} to its state of ${manifest.createdAt}`]);
}
