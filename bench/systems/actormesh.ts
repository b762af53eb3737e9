import { fileURLToPath } from 'node:url';
import { connect, type Consumer } from '../../src/client/index.js';
import type { BenchEvent } from '../load/events.js';
import { startProgram } from '../processes.js';
import type { System } from './system.js';

const CLI = fileURLToPath(new URL('../../src/cli/main.js', import.meta.url));
const ADMIN_TOKEN = 'bench';

/** `actormesh serve` with its default settings, through the client. */
export const actormesh: System = {
  name: 'actormesh',

  async start(folder) {
    const flags = ['--host', '127.0.0.1', '--port', '0', '--data', folder];
    const args = [CLI, 'serve', ...flags, '--admin-token', ADMIN_TOKEN];
    const { match, pid, stop } = await startProgram(process.execPath, args, /listening on (\S+)\n/);
    return { address: match[1] as string, pids: [pid], stop };
  },

  async open(url, topic) {
    async function call<Answer>(path: string, init: RequestInit = {}): Promise<Answer> {
      const headers = { authorization: `Bearer ${ADMIN_TOKEN}` };
      const response = await fetch(url + path, { ...init, headers });
      if (!response.ok) throw new Error(`${path}: ${await response.text()}`);
      return (await response.json()) as Answer;
    }

    const member = { topic, group: 'bench', clientId: `bench-${topic}` };
    const { subscriptionId } = await call<{ subscriptionId: string }>('/events/subscribe', {
      method: 'POST',
      body: JSON.stringify(member),
    });
    const mesh = connect({ url, onError: ({ message }) => console.error(`client: ${message}`) });
    let consumer: Consumer | undefined;
    return {
      publish: (events) => mesh.publishBatch(topic, events),
      async consume(maxInFlight, onEvent) {
        const options = { ...member, maxInFlight, update: true };
        consumer = await mesh.consume(options, (event) => onEvent(event as BenchEvent));
      },
      finish: async () => consumer?.stop(),
      backlog: async () =>
        (await call<{ backlog: number }>(`/admin/subscriptions/${subscriptionId}`)).backlog,
      // The events stay: deleting them would go on in the background, during the next round.
      close: () => mesh.close(),
    };
  },
};
