import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const PINNED = 'v2.14.5';
const TOOLS = fileURLToPath(new URL('../../.tools/', import.meta.url));
const INSTALLED = join(TOOLS, `nats-server-${PINNED}`);

export const NO_NATS =
  'there is no nats-server 2.14 or later on PATH, and no Go to install one with';

function isNewEnough(command) {
  const { stdout } = spawnSync(command, ['--version'], { encoding: 'utf8' });
  const [, major, minor] = /v(\d+)\.(\d+)/.exec(stdout ?? '') ?? [];
  return Number(major) > 2 || (Number(major) === 2 && Number(minor) >= 14);
}

/** The command of a nats-server that is new enough, installed into .tools/ if need be, or undefined. */
export function findNatsServer() {
  if (isNewEnough('nats-server')) return 'nats-server';
  if (existsSync(INSTALLED)) return INSTALLED;
  if (spawnSync('go', ['version']).status !== 0) return undefined;

  console.error(`Installing nats-server ${PINNED} into .tools/`);
  mkdirSync(TOOLS, { recursive: true });
  // Through a folder of its own, since two test files may get here at once.
  const GOBIN = mkdtempSync(join(TOOLS, 'install-'));
  const { status, stderr } = spawnSync(
    'go',
    ['install', `github.com/nats-io/nats-server/v2@${PINNED}`],
    {
      env: { ...process.env, GOBIN },
      encoding: 'utf8',
    },
  );
  if (status === 0) renameSync(join(GOBIN, 'nats-server'), INSTALLED);
  else console.error(stderr);
  rmSync(GOBIN, { recursive: true });
  return status === 0 ? INSTALLED : undefined;
}
