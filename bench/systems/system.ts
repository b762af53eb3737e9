import type { BenchEvent } from '../load/events.js';

/** Something to measure. To add one, write a file like the others and list it in index.ts. */
export interface System {
  readonly name: string;
  /** Why it cannot run on this machine, if so. */
  skipReason?(): string | undefined;
  /** Resolves as soon as it can serve, on loopback, from whatever the folder holds. */
  start(folder: string): Promise<Server>;
  /** Called in the load process. Resolves once the topic has a durable subscription. */
  open(address: string, topic: string): Promise<Session>;
}

export interface Server {
  readonly address: string;
  /** The processes whose CPU and memory count as the server's. */
  readonly pids: readonly number[];
  stop(): Promise<void>;
}

export interface Session {
  /** Resolves once the events are synced to disk. Calls overlap. */
  publish(events: readonly BenchEvent[]): Promise<unknown>;
  /** Starts to receive, parse and ack, with at most `inFlight` events unacked. */
  consume(inFlight: number, onEvent: (event: BenchEvent) => void): Promise<void>;
  /** Stops consuming, and resolves once every ack is synced to disk. */
  finish(): Promise<void>;
  /** The server's own count of the events that are not acked. */
  backlog(): Promise<number>;
  /** With `discard`, the events are no longer needed. */
  close(options: { discard: boolean }): Promise<void>;
}
