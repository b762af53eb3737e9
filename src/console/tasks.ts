import type { Api } from './api.js';
import { type Child, h } from './dom.js';
import { count, duration, dateTime } from './format.js';
import { linkTo, type PageContext } from './view.js';
import {
  badge,
  type Columns,
  empty,
  field,
  form,
  link,
  numeric,
  submitButton,
  table,
  type Tone,
} from './widgets.js';

// What the pages of agents and of tasks have in common.

export const STATE_TONES = new Map<string, Tone>([
  ['SUBMITTED', 'quiet'],
  ['WORKING', 'busy'],
  ['INPUT_REQUIRED', 'warn'],
  ['AUTH_REQUIRED', 'warn'],
  ['COMPLETED', 'good'],
  ['FAILED', 'bad'],
  ['REJECTED', 'bad'],
  ['CANCELLED', 'quiet'],
]);

export interface Task {
  readonly taskId: string;
  readonly state: string;
  readonly targetAgent: string;
  readonly contextId: string;
  readonly parentTaskId?: string;
  readonly createdAt: number;
  readonly updatedAt: number;
}

export const wordOf = (state: string) => state.toLowerCase().replace('_', ' ');
export const stateBadge = (state: string) =>
  badge(wordOf(state), STATE_TONES.get(state) ?? 'quiet');
export const hasEnded = ({ state }: Task) =>
  ['COMPLETED', 'FAILED', 'REJECTED', 'CANCELLED'].includes(state);
export const ageOf = (task: Task) =>
  duration(Math.max(0, (hasEnded(task) ? task.updatedAt : Date.now()) - task.createdAt));
export const taskLink = (id: string) =>
  h('a', { href: linkTo('tasks', id), class: 'task-id', title: id }, id.slice(0, 8));

const COLUMNS: Columns<Task> = {
  Task: ({ taskId }) => taskLink(taskId),
  Agent: ({ targetAgent }) => link('agents', targetAgent),
  State: ({ state }) => stateBadge(state),
  'Sent by task': ({ parentTaskId }) => parentTaskId && taskLink(parentTaskId),
  Sent: numeric(({ createdAt }) => dateTime(createdAt)),
  'Time taken': numeric(ageOf),
};

/** The newest tasks that match. */
export async function taskList(
  api: Api,
  filters: Record<string, string | undefined>,
): Promise<Child[]> {
  const { tasks, total } = await api.get<{ tasks: Task[]; total: number }>('/a2a/tasks', filters);
  const rows = table(COLUMNS, tasks, ({ taskId }) => taskId, 'There is no such task.');
  return [rows, total > tasks.length && empty(`There are ${count(total - tasks.length)} more.`)];
}

/** Sends a new task and goes to its page, or with a `taskId` answers that one. */
export function sendForm(context: PageContext, targetAgent: string, taskId?: string): HTMLElement {
  const { api, act, isReadOnly } = context;
  const message = h('textarea', { rows: '4', required: true });
  async function send(): Promise<string> {
    const body = { targetAgent, taskId, message: message.value };
    const sent = await api.post<{ taskId: string }>('/a2a/tasks', body);
    message.value = '';
    location.hash = linkTo('tasks', sent.taskId);
    return `Sent to ${targetAgent}.`;
  }
  return form({}, () => act(send), field('Message', message), submitButton('Send', isReadOnly));
}
