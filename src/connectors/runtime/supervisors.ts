import type { Assignment } from '../../model/connectors/definition.js';
import { type ConnectorJob, Supervisor, type SupervisorDependencies } from './supervisor.js';

/** The connectors of one worker, by id. */
export class Supervisors {
  readonly #deps: SupervisorDependencies;
  readonly #byId = new Map<string, Supervisor>();
  #isClosed = false;

  constructor(deps: SupervisorDependencies) {
    this.#deps = deps;
  }

  get all(): Supervisor[] {
    return [...this.#byId.values()];
  }

  find(id: string): Supervisor | undefined {
    return this.#byId.get(id);
  }

  /** Replaces any connector of the same id. */
  start(job: ConnectorJob): void {
    if (this.#isClosed) return;
    const { id } = job.definition;
    this.#byId.set(id, new Supervisor(job, this.#deps, this.find(id)?.stop()));
  }

  /** Runs the assigned connectors, and stops the scheduler's other ones. */
  follow(assignments: readonly Assignment[]): void {
    for (const assignment of assignments) {
      const { job } = this.find(assignment.definition.id) ?? {};
      if (job?.origin !== 'scheduler' || job.generation !== assignment.generation)
        this.start({ ...assignment, origin: 'scheduler' });
    }
    const assigned = new Set(assignments.map(({ definition }) => definition.id));
    for (const [id, supervisor] of this.#byId) {
      if (supervisor.job.origin !== 'scheduler' || assigned.has(id)) continue;
      void supervisor.stop().then(() => this.find(id) === supervisor && this.#byId.delete(id));
    }
  }

  /** Stops all, and starts no more. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all(this.all.map((supervisor) => supervisor.stop()));
  }
}
