import { h } from './dom.js';
import { count, duration, dateTime } from './format.js';
import { stateBadge } from './tasks.js';
import { badge, empty } from './widgets.js';

/** The page is drawn again every second. Past it, the middle of a timeline is left out. */
const STEPS_MAX = 300;

export interface Update {
  readonly sequence: number;
  readonly at: number;
  readonly taskEpoch: number;
  readonly state?: string;
  readonly message?: { readonly from: string; readonly content: unknown };
  readonly artifact?: { readonly id: string; readonly append: boolean; readonly content: unknown };
}

/** An update, with the chunks that follow it joined to its own. */
interface TimelineItem extends Update {
  readonly chunks: string[];
}

const toText = (content: unknown) =>
  typeof content === 'string' ? content : `${JSON.stringify(content, null, 2)}\n`;

function stepsOf(updates: readonly Update[]): TimelineItem[] {
  const steps: TimelineItem[] = [];
  for (const update of updates) {
    const { artifact, state, message, taskEpoch } = update;
    const last = steps.at(-1);
    if (artifact) {
      const chunk = toText(artifact.content);
      if (artifact.append && last?.artifact?.id === artifact.id && last.taskEpoch === taskEpoch)
        last.chunks.push(chunk);
      else steps.push({ ...update, state: undefined, message: undefined, chunks: [chunk] });
    }
    if (state ?? message) steps.push({ ...update, artifact: undefined, chunks: [] });
  }
  return steps;
}

function captionOf({ artifact, chunks, message, state }: TimelineItem): string {
  if (artifact) return artifact.id + (chunks.length > 1 ? `, ${count(chunks.length)} chunks` : '');
  if (message) return message.from === 'caller' ? 'from the caller' : '';
  return state === 'SUBMITTED' ? 'the lease ran out, so it is dispatched again' : '';
}

function rowOf(step: TimelineItem, startMs: number): HTMLElement {
  const { at, taskEpoch, state, message, artifact, chunks } = step;
  const said = artifact ? chunks.join('') : message && toText(message.content);
  return h(
    'li',
    {},
    h('time', { title: dateTime(at) }, `+${duration(Math.max(0, at - startMs))}`),
    h(
      'div',
      {},
      h(
        'header',
        {},
        state ? stateBadge(state) : badge(artifact ? 'output' : 'message', 'busy'),
        h('bdi', { class: 'note' }, captionOf(step)),
        h('small', {}, `epoch ${taskEpoch}`),
      ),
      said && h('pre', { class: 'said' }, said),
    ),
  );
}

export function timeline(updates: readonly Update[]): HTMLElement {
  const steps = stepsOf(updates);
  const rows = (some: TimelineItem[]) => some.map((step) => rowOf(step, updates[0]?.at ?? 0));
  if (steps.length <= STEPS_MAX) return h('ol', { class: 'timeline' }, ...rows(steps));
  return h(
    'ol',
    { class: 'timeline' },
    ...rows(steps.slice(0, STEPS_MAX / 2)),
    h('li', {}, h('time'), empty(`${count(steps.length - STEPS_MAX)} steps are left out.`)),
    ...rows(steps.slice(-STEPS_MAX / 2)),
  );
}
