import type { MessagePort } from 'node:worker_threads';

/** What a test mesh's worker gets besides the usual. */
export interface TestWorkerData {
  readonly testPort: MessagePort;
  /** See `TestTime`. */
  readonly testTime: SharedArrayBuffer;
}

export interface WorkerStatus {
  /** Rises with all that the worker does. If it is the same twice, nothing has happened in between. */
  readonly activity: number;
  /** What the worker itself is busy with. */
  readonly work: readonly string[];
  /** The deliveries that consumers and webhooks have open. */
  readonly deliveries: readonly string[];
  /** Rises when one begins or ends. */
  readonly deliveryChanges: number;
}

/** What the test's thread calls on the worker. */
export interface TestService {
  /** Answers once the worker has neither work nor deliveries, or after the wait. */
  status(waitMs: number, withExcused: boolean): Promise<WorkerStatus>;
  /** The deliveries that are open now are with handlers that will not end soon. */
  excuseDeliveries(): void;
  /**
   * Moves the clock to the next time at which an actor has something to do, but not past `untilMs`.
   * It does nothing if the worker has been active since the status with this `activity`.
   */
  step(untilMs: number, activity: number): Promise<void>;
}
