import type { Command } from 'commander';
import { adminCommand } from '../admin-commands.js';
import { integer, TOKEN_OPTION } from '../arguments.js';
import { lazily } from '../lazy-action.js';

export function addConnectorCommands(program: Command): void {
  const connectors = adminCommand(program, 'connectors', 'run sources and sinks, or list them')
    .option('--config <file>', 'YAML or JSON settings, with the section connector')
    .option(...TOKEN_OPTION)
    .option('--admin-url <url>', 'where the mesh serves /admin, if not at --url')
    .option('--host <host>', "address of the worker's admin server (default: 127.0.0.1)")
    .option('--port <port>', 'its port (default: a free one)', integer)
    .option('--open', 'beyond loopback, let anyone read its status')
    .option('--folder <folder>', 'where definitions from the API may have files (default: nowhere)')
    .option('--worker-id <id>', "this worker's name")
    .action(lazily(() => import('./run.js'), 'run'));
  connectors
    .command('list')
    .description('show the state, rate, lag and last error of each connector')
    .action(lazily(() => import('./list.js'), 'list'));
}
