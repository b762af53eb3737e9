import {
  type CallToolResult,
  ProtocolError,
  ProtocolErrorCode,
  SdkHttpError,
} from '@modelcontextprotocol/client';
import { BadSetting, Refused, type Sink, type SinkEntry } from '../../index.js';
import { withDeadline } from '../common/web/request.js';
import { checkResultTopic } from '../common/web/result-topic.js';
import { connect, badCredentialOf } from './connect.js';
import type { SinkConfig } from './settings.js';
import { argumentsOf, dataOf, textOf } from './values.js';

const INVALID_PARAMS: number = ProtocolErrorCode.InvalidParams;
const CONTENT_TOO_LARGE = 413;

export const openMcpSink: Sink<SinkConfig> = async (config, context) => {
  const { tool, resultTopic, timeoutMs } = config;
  checkResultTopic(resultTopic, context);
  const client = await connect(config, context);

  async function request<T>(work: (options: { signal: AbortSignal }) => Promise<T>): Promise<T> {
    // The client's own time-out would otherwise end a call after a minute.
    const options = { timeout: 2 * timeoutMs };
    try {
      return await withDeadline(context.signal, timeoutMs, (signal) =>
        work({ ...options, signal }),
      );
    } catch (error) {
      throw badCredentialOf(error, config) ?? error;
    }
  }

  async function checkTool(): Promise<void> {
    const { tools } = await request((options) =>
      client.listTools(undefined, { ...options, cacheMode: 'refresh' }),
    );
    const names = tools.map(({ name }) => name);
    if (!names.includes(tool))
      throw new BadSetting('tool', `the server has no ${tool}, only: ${names.join(', ')}`);
  }

  async function call(entry: SinkEntry): Promise<CallToolResult> {
    const params = { name: tool, arguments: argumentsOf(entry), _meta: entry.trace };
    try {
      return await request((options) => client.callTool(params, options));
    } catch (error) {
      if (!isCallRefused(error)) throw error;
      return { isError: true, content: [{ type: 'text', text: error.message }] };
    }
  }

  await checkTool().catch(async (error: unknown) => {
    await client.close();
    throw error;
  });
  return {
    concurrency: 4,
    async write(entry) {
      const result = await call(entry);
      if (result.isError) {
        // Servers report a tool that has gone just as they do wrong arguments.
        await checkTool();
        throw new Refused(`${tool} failed: ${textOf(result)}`);
      }
      const answer = { type: 'mcp.result', subject: tool, data: dataOf(result) };
      await context.answer(entry, resultTopic, answer);
    },
    close: () => client.close(),
  };
};

function isCallRefused(error: unknown): error is Error {
  if (error instanceof SdkHttpError) return error.status === CONTENT_TOO_LARGE;
  return error instanceof ProtocolError && error.code === INVALID_PARAMS;
}
