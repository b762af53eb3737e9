import type { WorkerHeartbeat } from '../../connectors/control/scheduler.js';
import { checkLabel } from '../../model/names.js';
import type { RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';

/** What the workers that run connectors tell the scheduler. */
export class ConnectorWorkers extends Operations {
  async list(context: RequestContext) {
    await this.deps.gate.checkAdmin(context, { action: 'list connector workers', isRead: true });
    return this.deps.scheduler.workers(context.tenant);
  }

  async heartbeat(context: RequestContext, beat: WorkerHeartbeat, kind: 'register' | 'heartbeat') {
    await this.#check(context, beat.id, kind);
    return this.deps.scheduler.heartbeat(context.tenant, beat, kind);
  }

  async leave(context: RequestContext, id: string, boot: string | undefined): Promise<void> {
    await this.#check(context, id, 'leave');
    await this.deps.scheduler.leave(context.tenant, id, boot);
  }

  async #check(context: RequestContext, id: string, verb: string): Promise<void> {
    await this.deps.gate.checkAdmin(context, { action: `connector worker ${verb}`, target: id });
    checkLabel(id, 'id');
  }
}
