import type { LogFields, LogLevel } from '../../lib/logger.js';
import type { CounterName, TimerName } from '../../observability/meter.js';
import type { Span } from '../../observability/tracer.js';
import type { MetaChange } from '../../storage/ports/index.js';
import type { Send } from '../runtime/address.js';
import type { PostMessages } from '../runtime/mail.js';
import type { StorageService } from './remote-storage.js';

/** What a node's main thread calls on each of its workers. */
export interface WorkerService {
  /** Also tells the worker which nodes are alive, by process id. */
  ping(liveProcessIds: readonly string[]): void;
  notice(notice: unknown): void;
  acquire(shard: number, epoch: number): void;
  /** Resolves once the shard's actors have finished the messages that they had. */
  release(shard: number): Promise<void>;
  /** Fails with MOVED, and has no effect, if the worker does not hold the actor's shard. */
  deliver(address: string, name: string, message: unknown): Promise<unknown>;
  metaChanged(watchId: number, change: MetaChange): void;
}

/** What a worker calls on its node's main thread. */
export interface NodeService extends StorageService {
  ask: Send;
  post: PostMessages;
  fenced(shard: number, epoch: number): void;
  escalate(actor: string): void;
  log(level: LogLevel, fields: LogFields, message: string): void;
  count(name: CounterName, labels: object, amount: number): void;
  time(name: TimerName, labels: object, ms: number): void;
  span(span: Span): void;
}
