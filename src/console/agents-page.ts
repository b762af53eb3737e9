import { fill, h } from './dom.js';
import { count, moment } from './format.js';
import { listPage } from './list-page.js';
import { agentLink, sendForm, taskList } from './tasks.js';
import type { PageContext, View } from './view.js';
import { badge, card, type Column, empty, heading, stat, table } from './widgets.js';

const DESCRIPTION_LENGTH_MAX = 200;

interface Agent {
  readonly name: string;
  readonly description?: string;
  readonly url?: string;
  readonly inbox: string;
  readonly status: string;
  readonly lastSeenAt: number | null;
  readonly openTasks: number;
}

const toneOf = ({ status }: Agent) => (status === 'online' ? 'good' : 'warn');
const lastSeenOf = ({ lastSeenAt }: Agent) => (lastSeenAt ? moment(lastSeenAt) : '–');

const COLUMNS: readonly Column<Agent>[] = [
  { title: 'Agent', cell: ({ name }) => agentLink(name) },
  { title: 'Status', cell: (agent) => badge(agent.status, toneOf(agent)) },
  {
    title: 'Description',
    cell: ({ description }) => h('bdi', {}, description?.slice(0, DESCRIPTION_LENGTH_MAX)),
  },
  { title: 'Open tasks', kind: 'number', cell: ({ openTasks }) => count(openTasks) },
  { title: 'Last seen', kind: 'number', cell: lastSeenOf },
];

export const agentsPage = (context: PageContext): View =>
  context.subject === '' ? allAgents(context) : oneAgent(context);

function allAgents({ api }: PageContext): View {
  return listPage({
    title: 'Agents',
    load: () => api.get<Agent[]>('/a2a/agent-card'),
    textOf: ({ name }) => name,
    draw: (rows) =>
      rows.length > 0
        ? table(COLUMNS, rows, ({ name }) => name)
        : empty('There is no such agent. The command actormesh agent makes one.'),
  });
}

function oneAgent(context: PageContext): View {
  const { api, subject: name } = context;
  const [stats, about, tasks] = [
    h('div', { class: 'stats' }),
    h('pre', { class: 'said' }),
    h('div'),
  ];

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
  const pair = h(
    'div',
    { class: 'pair wide' },
    card('Card', about),
    card('Send a task', sendForm(context, name)),
  );
  return {
    element: h('div', { class: 'page' }, heading(name), stats, pair, card('Tasks', tasks)),
    refresh,
  };
}
