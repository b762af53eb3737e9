import { fill, h } from './dom.js';
import { count } from './format.js';
import type { PageContext, View } from './view.js';
import { badge, card, type Columns, heading, note, numeric, page, table } from './widgets.js';

const SHARDS = 256;
const COLOURS = 8;

interface ClusterNode {
  readonly id: string;
  readonly state: 'joining' | 'active' | 'draining';
  readonly workers: number;
  readonly version?: string;
}

interface Cluster {
  readonly self: string;
  readonly nodes: readonly ClusterNode[];
  readonly shards: readonly { shard: number; node: string; worker: number; epoch: number }[];
}

const TONES = { joining: 'busy', active: 'good', draining: 'warn' } as const;

export function clusterPage({ api }: PageContext): View {
  const [nodes, grid] = [h('div'), h('div', { class: 'shards' })];
  /** A node keeps its colour while others come and go. */
  const seen: string[] = [];
  let firstEpochs: Map<number, number> | undefined;

  function colourOf(id: string): string {
    if (!seen.includes(id)) seen.push(id);
    return `node-${seen.indexOf(id) % COLOURS}`;
  }

  async function refresh(): Promise<void> {
    const cluster = await api.get<Cluster>('/admin/cluster');
    const owners = new Map(cluster.shards.map((owner) => [owner.shard, owner]));
    const epochs = (firstEpochs ??= new Map(
      cluster.shards.map(({ shard, epoch }) => [shard, epoch]),
    ));
    const selfMark = (id: string) => id === cluster.self && h('small', {}, ' serves this page');
    const columns: Columns<ClusterNode> = {
      Node: ({ id }) => h('strong', { class: `node ${colourOf(id)}` }, id, selfMark(id)),
      State: ({ state }) => badge(state, TONES[state]),
      Shards: numeric(({ id }) => count(cluster.shards.filter(({ node }) => node === id).length)),
      Workers: numeric(({ workers }) => count(workers)),
      Version: numeric(({ version }) => version ?? '–'),
    };
    fill(
      nodes,
      table(columns, cluster.nodes, ({ id }) => id),
    );

    // A new epoch makes a new element, which is what plays the animation.
    const cells = Array.from({ length: SHARDS }, (_, shard) => {
      const owner = owners.get(shard);
      if (!owner || !cluster.nodes.some(({ id }) => id === owner.node))
        return h('i', { class: 'vacant', title: `Shard ${shard} is changing hands` });
      const { node, worker, epoch } = owner;
      const title = `Shard ${shard}: ${node}, worker ${worker}, epoch ${epoch}`;
      return h('i', {
        class: `${colourOf(node)} ${epochs.get(shard) === epoch ? '' : 'moved'}`,
        title,
        'data-node': node,
      });
    });
    fill(grid, ...cells);
  }
  const legend = note('A dot marks one that has moved since this page was opened');
  const cards = [h('section', { class: 'card' }, nodes), card('Shards', grid, legend)];
  return { element: page(heading('Cluster'), ...cards), refresh };
}
