import type { MeshError } from '../model/errors.js';
import type { Delay } from './delay.js';

/** Where a published event is stored. */
export interface Receipt {
  readonly partition: number;
  readonly offset: number;
  /** It had been stored before, perhaps by one of this client's own retries. */
  readonly duplicate: boolean;
}

/** A delayed event gets its partition and offset only when it is due. */
export interface DelayedReceipt extends Pick<Receipt, 'duplicate'> {
  /** When it is due, in RFC 3339. For a duplicate, that is the first one's time. */
  readonly deliverAt: string;
}

export type AnyReceipt = Receipt | DelayedReceipt;

/** Is told the outcome of each event of one call to publish, by its index in that call. */
export interface PublishListener {
  confirm(index: number, receipt: AnyReceipt): void;
  fail(index: number, error: MeshError): void;
}

export interface QueuedEvent {
  readonly text: string;
  readonly delay: Delay | undefined;
  readonly listener: PublishListener;
  readonly index: number;
}

export type PublishConfirmation = { readonly duplicates: readonly number[] } & (
  | { readonly partitions: readonly number[]; readonly offsets: readonly number[] }
  | { readonly deliverAtMs: readonly number[] }
);

export function confirmAll(events: readonly QueuedEvent[], answer: PublishConfirmation): void {
  const repeated = new Set(answer.duplicates);
  if ('deliverAtMs' in answer) return confirmDelayed(events, answer.deliverAtMs, repeated);
  const { partitions, offsets } = answer;
  events.forEach(({ listener, index }, position) => {
    listener.confirm(index, {
      partition: partitions[position] as number,
      offset: offsets[position] as number,
      duplicate: repeated.has(position),
    });
  });
}

export function failAll(events: readonly QueuedEvent[], error: MeshError): void {
  for (const { listener, index } of events) listener.fail(index, error);
}

function confirmDelayed(
  events: readonly QueuedEvent[],
  timesMs: readonly number[],
  repeated: ReadonlySet<number>,
): void {
  // Nearly all of a batch have one time, which is written out once.
  let deliverAt = '';
  events.forEach(({ listener, index }, position) => {
    const atMs = timesMs[position] as number;
    if (atMs !== timesMs[position - 1]) deliverAt = new Date(atMs).toISOString();
    listener.confirm(index, { deliverAt, duplicate: repeated.has(position) });
  });
}
