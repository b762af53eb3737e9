import { shardOf } from '../../dist/src/actors/runtime/address.js';
import { partitionAddress } from '../../dist/src/actors/topics/protocol.js';
import { DEFAULT_TENANT } from '../../dist/src/model/names.js';
import { freshClusterName, settled, spawnNode } from '../support/cluster.js';
import { startNats } from '../support/nats.js';
import { eventually } from '../support/wait.js';
import { TOPIC } from './load.js';
import { NatsProxy } from './nats-proxy.js';

/** Three NATS servers and three nodes, each a process, with a proxy between each node and NATS. */
export class Rig {
  servers;
  /** The latest run of each node. */
  nodes = [];
  /** Every run that there has been. */
  runs = [];
  /** The nodes that clients are sent to, as by a load balancer. */
  urls = [];
  #t;
  #nodeOptions;
  #cluster = freshClusterName();
  #incarnation;

  /** `nodeOptions` are those of `spawnNode`. */
  static async start(t, nodeOptions) {
    const rig = new Rig();
    rig.#t = t;
    rig.#nodeOptions = nodeOptions;
    // An interrupted run has no teardown, and must still leave no process behind.
    for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(1));
    process.once('exit', () => rig.runs.forEach((run) => run.kill()));
    rig.servers = (await startNats(t)).servers;
    const start = async (id) => rig.startNode({ id, proxy: await NatsProxy.start(t, rig.servers) });
    await Promise.all(['a', 'b', 'c'].map(start));
    await rig.settled();
    return rig;
  }

  /** Starts a node, on an empty disk unless there is `data`, and sends clients to it. */
  async startNode({ id, proxy, data }) {
    const monitorUrls = this.servers.map(({ monitorUrl }) => monitorUrl);
    const options = { id, data, urls: proxy.urls, monitorUrls, cluster: this.#cluster };
    const node = await spawnNode(this.#t, { ...options, ...this.#nodeOptions });
    this.runs.push(Object.assign(node, { proxy }));
    this.nodes = [...this.nodes.filter((other) => other.id !== id), node];
    this.urls.push(node.url);
  }

  withdraw({ url }) {
    this.urls.splice(this.urls.indexOf(url), 1);
  }

  /** Resolves to the shards' owners, once all nodes but the one that is `away` own them all. */
  async settled(away) {
    return (await settled(this.nodes.filter((node) => node !== away))).shards;
  }

  async ownerOf(partition) {
    this.#incarnation ??= await this.#readIncarnation();
    const topic = { tenant: DEFAULT_TENANT, incarnation: this.#incarnation };
    const shards = await this.settled();
    const { node } = shards[shardOf(partitionAddress(topic, partition))];
    return this.nodes.find(({ id }) => id === node);
  }

  /** Each stream's `{name, leader, messages}` as one server sees it; none while it is starting. */
  async streamsAt({ monitorUrl }) {
    const response = await fetch(`${monitorUrl}/jsz?streams=true`).catch(() => undefined);
    const report = await response?.json();
    return (report?.account_details?.[0]?.stream_detail ?? []).map(({ name, cluster, state }) => {
      return { name, leader: cluster?.leader, messages: state.messages };
    });
  }

  /** A tail's first id names it. */
  async #readIncarnation() {
    const tail = await this.nodes[0].api.sse(`/events/tail?topic=${TOPIC}`);
    return (await eventually(() => tail.lastId).finally(tail.close)).split(':')[0];
  }
}
