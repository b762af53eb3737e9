import { fill, h } from './dom.js';
import { dateTime } from './format.js';
import {
  ageOf,
  hasEnded,
  sendForm,
  STATE_TONES,
  type Task,
  taskLink,
  taskList,
  wordOf,
} from './tasks.js';
import { timeline, type Update } from './timeline.js';
import type { PageContext, View } from './view.js';
import { action, card, confirm, heading, link, note, page, stat } from './widgets.js';

interface Timeline extends Task {
  readonly caller: string | null;
  readonly taskEpoch: number;
  readonly updates: readonly Update[];
}

export const tasksPage = (context: PageContext): View =>
  context.subject === '' ? allTasks(context) : oneTask(context);

function allTasks({ api }: PageContext): View {
  const list = h('section', { class: 'card' });
  const filter = h(
    'select',
    { 'aria-label': 'State', onchange: refresh },
    h('option', { value: '' }, 'Any state'),
    ...[...STATE_TONES.keys()].map((value) => h('option', { value }, wordOf(value))),
  );
  async function refresh(): Promise<void> {
    const state = filter.value;
    const rows = await taskList(api, { state });
    if (state === filter.value) fill(list, ...rows);
  }
  return { element: page(heading('Tasks', filter), list), refresh };
}

function oneTask(context: PageContext): View {
  const { api, act, isReadOnly, subject: id } = context;
  const path = `/tasks/${encodeURIComponent(id)}`;
  const [tools, stats, facts] = [h('span'), h('div', { class: 'stats' }), note()];
  const [steps, related, answer] = [h('div'), h('div'), h('div', { hidden: true })];
  const updates: Update[] = [];

  async function cancel(): Promise<void> {
    const warning = 'Its agent is told to stop, and it cannot be taken up again.';
    if (!(await confirm('Cancel this task', 'End the task', warning))) return;
    act(async () => {
      await api.delete(`/a2a${path}`);
      return 'The task is cancelled.';
    });
  }

  async function refresh(): Promise<void> {
    const task = await api.get<Timeline>(`/admin${path}`, { after: String(updates.length) });
    const { state, targetAgent, caller, parentTaskId, contextId } = task;
    // Two refreshes may overlap.
    const added = task.updates.filter(({ sequence }) => sequence > updates.length);
    for (const update of added) updates.push(update);
    if (added.length > 0) fill(steps, timeline(updates));

    fill(tools, !hasEnded(task) && action('Cancel task', isReadOnly, cancel));
    fill(
      stats,
      stat('State', wordOf(state), STATE_TONES.get(state)),
      stat('Sent', dateTime(task.createdAt)),
      stat('Time taken', ageOf(task)),
      stat('Epoch', String(task.taskEpoch)),
    );
    fill(
      facts,
      ...['from ', h('bdi', {}, caller ?? 'an operator'), ' to ', link('agents', targetAgent)],
      ...(parentTaskId ? [', for task ', taskLink(parentTaskId)] : []),
    );
    answer.hidden = !state.endsWith('_REQUIRED');
    if (!answer.firstChild) answer.append(card('Answer', sendForm(context, targetAgent, id)));
    fill(related, ...(await taskList(api, { contextId })));
  }
  const cards = [
    card('Timeline', steps, facts),
    answer,
    card('Tasks of this conversation', related),
  ];
  return { element: page(heading(`Task ${id}`, tools), stats, ...cards), refresh };
}
