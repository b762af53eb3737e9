#!/usr/bin/env node
import { Command, InvalidArgumentError } from 'commander';
import { messageOf } from '../model/errors.js';
import type { Flags } from '../server/load-settings.js';
import { version } from '../server/version.js';

// Each command loads its code only when it runs, so that --help stays quick.

function integer(text: string): number {
  if (!/^\d+$/.test(text)) throw new InvalidArgumentError('It must be a whole number.');
  return Number(text);
}

const program = new Command('actormesh').description('A durable event mesh').version(version);

program
  .command('serve')
  .description('run the mesh')
  .option('--host <host>', 'address to listen on (default: 127.0.0.1)')
  .option('--port <port>', 'port to listen on; 0 picks a free one (default: 10105)', integer)
  .option('--data <folder>', 'where events are kept (default: ./data)')
  .option('--workers <count>', 'worker threads (default: the cores less one, from 1 to 4)', integer)
  .option('--admin-token <token>', 'token for /admin (default: one made in the data folder)')
  .option('--node-id <id>', "this node's name")
  .option('--config <file>', 'YAML or JSON settings')
  .action(async (flags: Flags) => (await import('./serve.js')).serve(flags));

try {
  await program.parseAsync();
} catch (error) {
  console.error(`actormesh: ${messageOf(error)}`);
  process.exitCode = 1;
}
