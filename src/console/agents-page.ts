import { fill, h } from './dom.js';
import { count, dateTime } from './format.js';
import { listPage } from './list-page.js';
import { sendForm, taskList } from './tasks.js';
import type { PageContext, View } from './view.js';
import { badge, card, type Columns, heading, link, numeric, page, stat, table } from './widgets.js';

const DESCRIPTION_LENGTH_MAX = 200;

interface Agent {
  readonly name: string;
  readonly description?: string;
  readonly status: string;
  readonly lastSeenAt: number | null;
  readonly openTasks: number;
}

const toneOf = ({ status }: Agent) => (status === 'online' ? 'good' : 'warn');
const lastSeenOf = ({ lastSeenAt }: Agent) => (lastSeenAt ? dateTime(lastSeenAt) : '–');

const COLUMNS: Columns<Agent> = {
  Agent: ({ name }) => link('agents', name),
  Status: (agent) => badge(agent.status, toneOf(agent)),
  Description: ({ description }) => h('bdi', {}, description?.slice(0, DESCRIPTION_LENGTH_MAX)),
  'Open tasks': numeric(({ openTasks }) => count(openTasks)),
  'Last seen': numeric(lastSeenOf),
};

export const agentsPage = (context: PageContext): View =>
  context.subject === '' ? allAgents(context) : oneAgent(context);

function allAgents({ api }: PageContext): View {
  const ifEmpty = 'There is no such agent. The command actormesh agent makes one.';
  return listPage({
    title: 'Agents',
    load: () => api.get<Agent[]>('/a2a/agent-card'),
    textOf: ({ name }) => name,
    draw: (rows) => table(COLUMNS, rows, ({ name }) => name, ifEmpty),
  });
}

function oneAgent(context: PageContext): View {
  const { api, subject: name } = context;
  const stats = h('div', { class: 'stats' });
  const about = h('pre', { class: 'said' });
  const tasks = h('div');

  async function refresh(): Promise<void> {
    const [agent, list] = await Promise.all([
      api.get<Agent>('/a2a/agent-card', { agent: name }),
      taskList(api, { agent: name }),
    ]);
    fill(
      stats,
      stat('Status', agent.status, toneOf(agent)),
      stat('Open tasks', count(agent.openTasks)),
      stat('Last seen', lastSeenOf(agent)),
    );
    const figures = { status: undefined, lastSeenAt: undefined, openTasks: undefined };
    fill(about, JSON.stringify({ ...agent, ...figures }, null, 2));
    fill(tasks, ...list);
  }
  const send = card('Send a task', sendForm(context, name));
  const pair = h('div', { class: 'pair wide' }, card('Card', about), send);
  return { element: page(heading(name), stats, pair, card('Tasks', tasks)), refresh };
}
