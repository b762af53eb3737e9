import type { Command } from 'commander';
import {
  count,
  integer,
  position,
  POSITION_HELP,
  repeated,
  size,
  TOKEN_OPTION,
  URL_OPTION,
} from './arguments.js';
import { lazily } from './lazy-action.js';

export function addCommands(program: Command): void {
  program
    .command('serve')
    .description('run the mesh')
    .option('--host <host>', 'address to listen on (default: 127.0.0.1)')
    .option('--port <port>', 'port to listen on; 0 picks a free one (default: 10105)', integer)
    .option(
      '--admin-port <port>',
      'serve /admin, /metrics and /console here, and only here',
      integer,
    )
    .option('--ws-port <port>', "one more port, for EventMesh's WebSocket clients", integer)
    .option('--tcp-port <port>', "serve EventMesh's TCP protocol here", integer)
    .option('--grpc-port <port>', "serve EventMesh's gRPC services here", integer)
    .option('--legacy-http', "serve EventMesh's older HTTP protocols too")
    .option('--open', 'beyond loopback, let anyone in while no credentials are configured')
    .option('--data <folder>', 'where events are kept (default: ./data)')
    .option('--workers <count>', 'worker threads (default: the cores less one, 1 to 4)', integer)
    .option('--admin-token <token>', 'token for /admin (default: one made in the data folder)')
    .option('--nats <urls>', 'NATS servers, separated by commas: join a cluster')
    .option('--node-id <id>', "this node's name")
    .option('--config <file>', 'YAML or JSON settings')
    .action(lazily(() => import('./serve.js'), 'serve'));

  program
    .command('publish')
    .description('publish CloudEvents, or plain JSON objects as their data')
    .argument('<topic>')
    .argument('[file]', 'a JSON object, a JSON array or JSON Lines (default: standard input)')
    .option('--data <json>', 'the input itself, in place of a file')
    .option('--type <type>', 'type of the events made from plain objects', 'actormesh.message')
    .option('--source <source>', 'source of the events made from plain objects', 'actormesh/cli')
    .option('--key <field>', 'field of plain objects that becomes their partitionkey')
    .option('--max-event-size <size>', "the server's limit, if it is not 1MiB", size)
    .option(...URL_OPTION)
    .option(...TOKEN_OPTION)
    .option('--json', 'print the totals as JSON')
    .action(lazily(() => import('./publish/index.js'), 'publish'));

  program
    .command('tail')
    .description("print a topic's events as they come, without subscribing")
    .argument('<topic>')
    .option('--from <position>', POSITION_HELP, position, 'latest')
    .option('--filter <filter>', 'attribute=value, or a JSON filter; may be repeated', repeated)
    .option('--sql <expression>', 'a CESQL condition; may be repeated', repeated)
    .option('-n, --count <count>', 'stop after so many events', count)
    .option(...URL_OPTION)
    .option(...TOKEN_OPTION)
    .option('--json', "print each event's JSON on a line (the default when piped)")
    .action(lazily(() => import('./tail.js'), 'tail'));

  program
    .command('decode')
    .description("print the records of a Lambda function's Kafka event as JSON")
    .argument('[file]', 'the event (default: standard input)')
    .option('--config <file>', 'JSON with key, value and schemas (default: both are text)')
    .action(lazily(() => import('./decode.js'), 'decode'));

  for (const [name, argument, description] of [
    ['backup', 'a new folder', "copy an embedded server's data, also while it runs"],
    ['restore', 'the backup', 'fill a new data folder from a backup'],
  ] as const) {
    program
      .command(name)
      .description(description)
      .argument('<folder>', argument)
      .option('--data <folder>', "the server's data folder (default: ./data)")
      .option('--json', 'print JSON, for scripts')
      .action(lazily(() => import('./backup.js'), name));
  }

  const config = program.command('config').description('work with settings');
  config
    .command('check [file]')
    .description('check a config file and the environment, without starting')
    .option('--config <file>', 'in place of the argument')
    .option('--json', 'print JSON, for scripts')
    .action(lazily(() => import('./config.js'), 'check'));
  config
    .command('import <files...>')
    .description("print the config that stands for EventMesh's eventmesh.properties")
    .option('--json', 'print JSON, for scripts')
    .action(lazily(() => import('./config-import/index.js'), 'importConfig'));
}
