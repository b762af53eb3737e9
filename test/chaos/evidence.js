import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { serialize } from 'node:v8';

/** With CHAOS_KEEP=folder, leaves there every log and the history, for `v8.deserialize`. */
export function keepEvidence(rig, load) {
  const folder = process.env.CHAOS_KEEP;
  if (!folder) return;
  mkdirSync(folder, { recursive: true });
  const keep = (name, content) => writeFileSync(join(folder, name), content);
  rig.runs.forEach(({ id, stderr }, index) => keep(`run-${index}-${id}.log`, stderr));
  for (const { name, log } of rig.servers) keep(`${name}.log`, log);
  keep('history.v8', serialize({ ...load.history, timeOriginMs: performance.timeOrigin }));
}
