import { MeshError } from '../errors.js';
import { isDeadLetterTopic } from '../names.js';

const NAME = /^(?!\.{1,2}$)[\w.-]{1,128}$/;
const INBOXES = 'a2a/v1/agent/request/';

/** The group in which the instances of an agent share its inbox. EventMesh's clients join it too. */
export const INBOX_GROUP = 'default';
/** In EventMesh's topics and sources. Any node stands for any other, so all have the same. */
export const GATEWAY_ID = 'actormesh';
/** An agent that has not been heard of for this long is offline. Its tasks wait for it. */
export const OFFLINE_AFTER_MS = 60_000;

/** What a card's `mesh` may hold. docs/agents.md describes each. */
export interface AgentOptions {
  readonly leaseMs?: number;
  readonly deadlineMs?: number;
  readonly deduplicate?: boolean;
  readonly servesV03?: boolean;
  /** For the requests to `url`. They are never shown. */
  readonly headers?: Readonly<Record<string, string>>;
}

/** What an agent says of itself. Its other fields are those of an A2A card, all optional. */
export type Card = Readonly<Record<string, unknown>> & { readonly description?: string };

export interface Agent {
  readonly tenant: string;
  readonly name: string;
  /** The JSON text of its `Card`. */
  readonly card: string;
  /** Of an A2A server that the mesh calls on the agent's behalf. */
  readonly url: string | null;
  readonly options: AgentOptions;
  /** EventMesh's organisation and unit. */
  readonly unit: readonly [string, string] | null;
  /** The principal, or null for an operator. */
  readonly registeredBy: string | null;
}

export function cardOf({ card }: Agent): Card {
  return JSON.parse(card) as Card;
}

export function checkAgentName(name: string, field = 'name'): void {
  if (NAME.test(name) && !isDeadLetterTopic(name)) return;
  throw new MeshError(
    'INVALID_NAME',
    `${field} must be 1 to 128 letters, digits, dots, dashes or underscores, and not end in _DLQ`,
  );
}

export function inboxOf(agent: string): string {
  return INBOXES + agent;
}

export function agentOfInbox(topic: string): string | undefined {
  return topic.startsWith(INBOXES) && !isDeadLetterTopic(topic)
    ? topic.slice(INBOXES.length)
    : undefined;
}
