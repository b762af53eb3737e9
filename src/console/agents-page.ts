import { fill, h } from './dom.js';
import { count, moment } from './format.js';
import { agentLink, sendForm, taskList } from './tasks.js';
import type { Scene, View } from './view.js';
import { badge, card, empty, heading, stat, table } from './widgets.js';

const SHOWN_MAX = 500;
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

export const agentsPage = (scene: Scene): View =>
  scene.subject === '' ? allAgents(scene) : oneAgent(scene);

function allAgents({ api }: Scene): View {
  const list = h('section', { class: 'card' });
  const filter = h('input', {
    type: 'search',
    placeholder: 'Filter',
    'aria-label': 'Filter',
    oninput: show,
  });
  let agents: Agent[] = [];

  function show(): void {
    const rows = agents.filter(({ name }) => name.includes(filter.value));
    if (rows.length === 0)
      return fill(list, empty('There is no such agent. The command actormesh agent makes one.'));
    fill(
      list,
      table<Agent>(
        [
          { title: 'Agent', cell: ({ name }) => agentLink(name) },
          { title: 'Status', cell: (agent) => badge(agent.status, toneOf(agent)) },
          {
            title: 'Description',
            cell: ({ description }) => h('bdi', {}, description?.slice(0, DESCRIPTION_LENGTH_MAX)),
          },
          { title: 'Open tasks', kind: 'number', cell: ({ openTasks }) => count(openTasks) },
          { title: 'Last seen', kind: 'number', cell: lastSeenOf },
        ],
        rows.slice(0, SHOWN_MAX),
        ({ name }) => name,
      ),
      rows.length > SHOWN_MAX &&
        empty(`Filter to see the other ${count(rows.length - SHOWN_MAX)}.`),
    );
  }
  async function refresh(): Promise<void> {
    agents = await api.get('/a2a/agent-card');
    show();
  }
  return { element: h('div', { class: 'page' }, heading('Agents', filter), list), refresh };
}

function oneAgent(scene: Scene): View {
  const { api, subject: name } = scene;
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
    card('Send a task', sendForm(scene, name)),
  );
  return {
    element: h('div', { class: 'page' }, heading(name), stats, pair, card('Tasks', tasks)),
    refresh,
  };
}
