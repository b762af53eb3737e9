#!/usr/bin/env node
import { Command } from 'commander';
import { messageOf } from '../model/errors.js';
import { version } from '../server/version.js';
import { addAdminCommands } from './admin-commands.js';
import { addAgentCommands } from './agents/commands.js';
import { addCommands } from './commands.js';
import { addConnectorCommands } from './connectors/commands.js';
import { notice } from './terminal.js';

const program = new Command('actormesh')
  .description('A durable event mesh')
  .version(version)
  .configureHelp({ showGlobalOptions: true })
  .configureOutput({
    outputError: (text) => notice(text.replace('error: ', '').trim().replaceAll('\n', ' ')),
  });
addCommands(program);
addAgentCommands(program);
addConnectorCommands(program);
addAdminCommands(program);

try {
  await program.parseAsync();
} catch (error) {
  notice(messageOf(error));
  process.exitCode = 1;
}
