import { existsSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

/** A plugin whose behaviour a test scripts through its config and its events. */
export const SCRIPTED = fileURLToPath(new URL('fixtures/scripted.js', import.meta.url));

export const fileConnector = (id, mode, topic, config) => ({
  id,
  className: 'file',
  mode,
  topic,
  config,
});

/** The whole lines of a file of JSON Lines, parsed. */
export function linesIn(path) {
  const lines = existsSync(path) ? readFileSync(path, 'utf8').split('\n').slice(0, -1) : [];
  return lines.map((line) => JSON.parse(line));
}

export const jsonLines = (values) => values.map((value) => `${JSON.stringify(value)}\n`).join('');

/** Resolves to a connector's entry in the mesh's list, once it is as wanted. */
export function listed(rig, worker, id, isWanted) {
  return worker.until(async () =>
    (await rig.admin('GET', '/admin/connectors')).find((each) => each.id === id && isWanted(each)),
  );
}
