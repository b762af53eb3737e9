import { hasCode, isTransient } from '../../../dist/src/model/errors.js';
import { MemoryMailbox } from './memory-storage.js';
import { Network } from './network.js';
import { Server } from './server.js';
import { StorageService } from './storage-service.js';

const RESTART_MS = 500;

/** The machines, and all that lies between them. */
export class Cluster {
  /** Each has a name, a clock that may be off, a disk, and its latest `server`. */
  machines = [];
  /** Every process of a node that there has been. */
  servers = [];
  /** Hears of each server as soon as it has a membership. */
  onMembership;
  /** Hears of each message that a worker sends to an actor. */
  onAsk;

  /** `settings`: shards, workers, passivateAfterMs, maxPayload, skewMsMax and wrapStorage. */
  constructor(world, settings) {
    this.world = world;
    this.settings = settings;
    this.network = new Network(world, settings.maxPayload);
    this.storage = new StorageService(world, settings.wrapStorage);
  }

  get serving() {
    return this.machines.map(({ server }) => server).filter(({ phase }) => phase === 'serving');
  }

  /** Resolves once the new node serves, or is gone. */
  addMachine() {
    const machine = {
      name: `node-${this.machines.length + 1}`,
      skewMs: this.world.random.between(0, this.settings.skewMsMax),
      mailbox: new MemoryMailbox(),
    };
    this.machines.push(machine);
    return this.start(machine);
  }

  /** Like a service manager, it tries again if the node cannot start. */
  async start(machine) {
    const { world } = this;
    const server = (machine.server = new Server(this, machine));
    this.servers.push(server);
    server.start().catch((error) => {
      if (!isTransient(error) && !hasCode(error, 'CANNOT_JOIN')) throw error;
      world.note(machine.name, `cannot start: ${error.message}`);
      server.kill();
      world.outside.after(RESTART_MS, () => machine.server === server && this.start(machine));
    });
    await world.until(() => machine.server.phase !== 'starting');
  }
}
