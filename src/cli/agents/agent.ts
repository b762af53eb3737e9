import { type AgentTask, type RunningAgent, serve } from '../../client/agent/index.js';
import { messageOf } from '../../lib/errors.js';
import { contentOf, toText } from '../../model/agents/a2a.js';
import { checkAgentName } from '../../model/agents/agent.js';
import { type ApiOptions, serverUrl, trafficToken } from '../api-client.js';
import { print } from '../output.js';
import { notice } from '../terminal.js';
import { Program } from './program.js';

/** npm passes on a signal that the terminal has also sent. Only a later signal counts as a second one. */
const ECHO_MS = 500;

export interface AgentCommandOptions extends ApiOptions {
  readonly description?: string;
  readonly concurrency: number;
}

export async function agent(
  name: string,
  [command = '', ...args]: readonly string[],
  options: AgentCommandOptions,
): Promise<void> {
  checkAgentName(name, 'the name');
  const url = serverUrl(options).href;
  const token = trafficToken(options);
  const program = new Program(command, args);
  await program.check();
  process.on('exit', () => program.killAll());

  const environment = withoutSecrets(process.env, token);
  async function* work({ id, contextId, message, signal }: AgentTask) {
    const env = {
      ...environment,
      ACTORMESH_URL: url,
      ACTORMESH_TASK_ID: id,
      ACTORMESH_CONTEXT_ID: contextId,
    };
    try {
      yield* program.run(toText(contentOf(message.parts)), env, signal);
    } catch (error) {
      if (!signal.aborted) notice(`task ${id} failed: ${messageOf(error)}`);
      throw error;
    }
  }

  const state: { running?: RunningAgent; stoppingSinceMs?: number; lastError?: string } = {};
  function onSignal(): void {
    if (!state.running) process.exit(0);
    if (state.stoppingSinceMs === undefined) {
      state.stoppingSinceMs = performance.now();
      notice('stopping once the tasks in hand are done; another signal stops at once');
      void state.running.stop();
    } else if (performance.now() - state.stoppingSinceMs > ECHO_MS) {
      process.exit(1);
    }
  }
  function onError({ message }: Error): void {
    if (state.lastError !== message) notice(message);
    state.lastError = message;
  }
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, onSignal);

  const { description, concurrency } = options;
  const serving = { url, token, name, description, concurrency, onError, exactNumbers: true };
  state.running = await serve(serving, work);
  await print([`agent ${name} is ready`]);
  await state.running.stopped;
  if (state.stoppingSinceMs === undefined) throw new Error('the mesh no longer serves this agent');
}

/** Any of the mesh's variables may hold a credential, and the token may have come from another. */
function withoutSecrets(env: NodeJS.ProcessEnv, token: string | undefined): NodeJS.ProcessEnv {
  return Object.fromEntries(
    Object.entries(env).filter(([name, value]) => !/^ACTORMESH_/i.test(name) && value !== token),
  );
}
