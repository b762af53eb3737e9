import assert from 'node:assert';
import { createRequire } from 'node:module';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import {
  Client,
  SdkHttpError,
  StreamableHTTPClientTransport,
  type Transport,
} from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { BadSetting, Busy, type SinkContext } from '../../index.js';
import { isDenied, isMisdirected, send, targetOf } from '../common/web/request.js';
import type { SinkConfig } from './settings.js';
import { keepExactResults, withExactResults } from './values.js';

const { version } = createRequire(import.meta.url)('actormesh/package.json') as { version: string };
/** Some older commands never answer the question of which protocol they speak. */
const COMMAND_PROBE_MS = 5000;

export async function connect(config: SinkConfig, { signal, log }: SinkContext): Promise<Client> {
  const { command, timeoutMs } = config;
  const probe = { timeoutMs: command === undefined ? timeoutMs : COMMAND_PROBE_MS };
  const client = new Client(
    { name: 'actormesh', version },
    { versionNegotiation: { mode: 'auto', probe } },
  );
  // Whatever matters also fails a call.
  client.onerror = ({ message }) => log.debug({ cause: message }, 'the MCP transport failed');
  const transport = command === undefined ? overHttp(config) : overStdio(command, config, log);
  try {
    await client.connect(transport, { signal, timeout: timeoutMs });
    return client;
  } catch (error) {
    await transport.close();
    if (command !== undefined) throw new BadSetting('command', error);
    if (error instanceof Error && error.cause instanceof Busy) throw error.cause;
    if (error instanceof SdkHttpError && isMisdirected(error.status))
      throw new BadSetting('url', error);
    throw badCredentialOf(error, config) ?? error;
  }
}

export function badCredentialOf(
  error: unknown,
  { url, token }: SinkConfig,
): BadSetting | undefined {
  if (url === undefined || !(error instanceof SdkHttpError && isDenied(error.status))) return;
  return new BadSetting(targetOf(url, token).credential, error);
}

function overHttp(config: SinkConfig): Transport {
  assert(config.url !== undefined, 'the schema asks for a url or a command');
  const { url, headers } = targetOf(config.url, config.token);
  return new StreamableHTTPClientTransport(url, {
    requestInit: { headers },
    fetch: async (target, init) => withExactResults(await send(target, init)),
  });
}

function overStdio(command: string, config: SinkConfig, log: SinkContext['log']): Transport {
  const variables = (config.env ?? []).map((name) => {
    const value = process.env[name];
    if (value === undefined) throw new BadSetting('env', `the worker has no variable ${name}`);
    return [name, value] as const;
  });
  const env = Object.fromEntries(variables);
  const transport = new StdioClientTransport({ command, args: config.args, env, stderr: 'pipe' });
  keepExactResults(transport);
  assert(transport.stderr instanceof Readable);
  createInterface(transport.stderr).on('line', (line) => log.info({ line }, 'the command says'));
  return transport;
}
