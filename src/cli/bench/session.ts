import type { BenchEvent } from './events.js';

/** `copy` tells apart the subscriptions that get one event. */
export type OnEvent = (event: BenchEvent, copy: number) => void;

/** What the workloads need of a broker: a topic with a durable subscription, through its client. */
export interface BenchSession {
  /** How many times each event is delivered. */
  readonly copies: number;
  /** Resolves once the events are stored. Calls overlap. */
  publish(events: readonly BenchEvent[]): Promise<unknown>;
  /** Starts to receive, parse and ack, with at most `inFlight` events unacked. */
  consume(inFlight: number, onEvent: OnEvent): Promise<void>;
  /** Stops consuming, and resolves once every ack is stored. */
  finish(): Promise<void>;
  /** The server's own count of the deliveries that are not acked. */
  backlog(): Promise<number>;
  close(): Promise<void>;
}
