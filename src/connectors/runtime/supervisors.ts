import type { Assignment } from '../../model/connectors/definition.js';
import { type Job, Supervisor, type SupervisorDependencies } from './supervisor.js';

/** The connectors of one worker, by id. */
export class Roster {
  readonly #around: SupervisorDependencies;
  readonly #supervisors = new Map<string, Supervisor>();
  #isClosed = false;

  constructor(around: SupervisorDependencies) {
    this.#around = around;
  }

  get all(): Supervisor[] {
    return [...this.#supervisors.values()];
  }

  find(id: string): Supervisor | undefined {
    return this.#supervisors.get(id);
  }

  /** It takes the place of any other of its id. */
  start(job: Job): void {
    if (this.#isClosed) return;
    const { id } = job.definition;
    this.#supervisors.set(id, new Supervisor(job, this.#around, this.find(id)?.stop()));
  }

  /** Runs these of the scheduler's connectors, and no others of them. */
  follow(assignments: readonly Assignment[]): void {
    for (const assignment of assignments) {
      const { job } = this.find(assignment.definition.id) ?? {};
      if (job?.origin !== 'scheduler' || job.generation !== assignment.generation)
        this.start({ ...assignment, origin: 'scheduler' });
    }
    const assigned = new Set(assignments.map(({ definition }) => definition.id));
    for (const [id, supervisor] of this.#supervisors) {
      if (supervisor.job.origin !== 'scheduler' || assigned.has(id)) continue;
      void supervisor
        .stop()
        .then(() => this.find(id) === supervisor && this.#supervisors.delete(id));
    }
  }

  /** Stops all, and starts no more. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all(this.all.map((supervisor) => supervisor.stop()));
  }
}
