import type { Command } from 'commander';
import { count, TOKEN_OPTION, URL_OPTION } from '../arguments.js';
import { lazily } from '../lazy-action.js';

export function addAgentCommands(program: Command): void {
  program
    .command('agent')
    .description('make an agent of a program, which is run once for each task')
    .usage('[options] <name> -- <command...>')
    .argument('<name>')
    .argument('<command...>', 'it reads the message on standard input, and prints the answer')
    .option('--description <text>', "what it does, for the agent's card")
    .option('--concurrency <count>', 'tasks that it works on at once', count, 4)
    .option(...URL_OPTION)
    .option(...TOKEN_OPTION)
    .action(lazily(() => import('./agent.js'), 'agent'));

  program
    .command('ask')
    .description('give an agent a task, and print its answer as it comes')
    .argument('<name>')
    .argument('[text]', 'the message; - is standard input', '-')
    .option('--task <id>', 'answer the question of this task')
    .option('--context <id>', 'the conversation that the task belongs to')
    .option(...URL_OPTION)
    .option(...TOKEN_OPTION)
    .option('--json', 'print only the task at the end, as JSON')
    .action(lazily(() => import('./ask.js'), 'ask'));
}
