import { h, svg } from './dom.js';
import { compact, duration } from './format.js';
import type { DataPoint } from './history.js';

const WIDTH = 600;
const HEIGHT = 160;
/** A page that has just been opened shows this much time, and then more as it gathers it. */
const SPAN_MS_MIN = 30_000;

type Field = Exclude<keyof DataPoint, 'atMs'>;

/** A round number that is not below the value, and whose half is round too. */
function ceilingOf(value: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return power * ([2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

export function chart(points: readonly DataPoint[], fields: readonly Field[]): HTMLElement {
  const endMs = points.at(-1)?.atMs ?? 0;
  const spanMs = Math.max(SPAN_MS_MIN, endMs - (points[0]?.atMs ?? 0));
  const top = ceilingOf(
    Math.max(0, ...points.flatMap((point) => fields.map((name) => point[name]))),
  );
  const x = (atMs: number) => (WIDTH * (1 - (endMs - atMs) / spanMs)).toFixed(1);
  const y = (value: number) => (HEIGHT * (1 - value / top)).toFixed(1);

  const rules = [0, 0.5, 1].map((share) =>
    svg('path', { class: 'rule', d: `M0 ${y(share * top)}H${WIDTH}` }),
  );
  const lines = fields.map((name) => {
    const line = points.map((point) => `${x(point.atMs)},${y(point[name])}`).join(' ');
    const floor = `${WIDTH},${HEIGHT} ${x(points[0]?.atMs ?? endMs)},${HEIGHT}`;
    return svg(
      'g',
      { class: name },
      svg('polygon', { points: `${line} ${floor}` }),
      svg('polyline', { points: line }),
    );
  });
  const picture = {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    preserveAspectRatio: 'none',
    role: 'img',
    'aria-label': fields.join(' and '),
  };
  return h(
    'div',
    { class: 'chart' },
    h(
      'div',
      { class: 'scale' },
      ...[top, top / 2, 0].map((value) => h('span', {}, compact(value))),
    ),
    svg('svg', picture, ...rules, ...lines),
    h('div', { class: 'times' }, h('span', {}, `${duration(spanMs)} ago`), h('span', {}, 'now')),
  );
}

export function legend(fields: readonly Field[]): HTMLElement {
  return h('div', { class: 'legend' }, ...fields.map((name) => h('span', { class: name }, name)));
}
