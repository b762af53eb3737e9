/** The cursor that a delivery came from. It is all that a node needs to route an ack. */
export interface CursorId {
  /** The subscription's incarnation. */
  readonly subscription: string;
  readonly generation: number;
  /** The topic's incarnation. */
  readonly topic: string;
  readonly partition: number;
}

/** One delivery of one event. Unlike attempts, the count rises with every delivery, so no two leases are alike. */
export type LeaseId = readonly [offset: number, deliveryCount: number];

const FORM = /^([0-9a-f]{16})\.(\d{1,9})\.([0-9a-f]{16})\.(\d{1,4})$/;
const LEASE_FORM = /^(\d{1,15})\.(\d{1,15})$/;

export function formatCursorId({ subscription, generation, topic, partition }: CursorId): string {
  return `${subscription}.${generation}.${topic}.${partition}`;
}

export function parseCursorId(text: string): CursorId | undefined {
  const [, subscription, generation, topic, partition] = FORM.exec(text) ?? [];
  if (subscription === undefined || topic === undefined) return undefined;
  return { subscription, generation: Number(generation), topic, partition: Number(partition) };
}

export function formatDeliveryId(cursorId: string, offset: number, deliveryCount: number): string {
  return `${cursorId}-${offset}.${deliveryCount}`;
}

/** Leaves the cursor's part as text: a batch of acks has many leases but few cursors. */
export function splitDeliveryId(id: string): { cursorId: string; lease: LeaseId } | undefined {
  const dash = id.indexOf('-');
  const lease = dash < 0 ? null : LEASE_FORM.exec(id.slice(dash + 1));
  if (lease === null) return undefined;
  return { cursorId: id.slice(0, dash), lease: [Number(lease[1]), Number(lease[2])] };
}
