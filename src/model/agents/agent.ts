import { MeshError } from '../errors.js';
import type { Identity } from '../identity.js';
import { isDeadLetterTopic, matchesTopic, originOfDeadLetters } from '../names.js';

const NAME = /^(?!\.{1,2}$)[\w.-]{1,128}$/;
const INBOXES = 'a2a/v1/agent/request/';

/** The group in which the instances of an agent share its inbox. EventMesh's clients join it too. */
export const INBOX_GROUP = 'default';
/** In EventMesh's topics and sources. Any node stands for any other, so all have the same. */
export const GATEWAY_ID = 'actormesh';
/** The lite topics that carry the answers to sessions' prompts have names that start so. */
export const TURN_LITE_PREFIX = 'turn.';
/** An agent that has not been heard of for this long is offline. Its tasks wait for it. */
export const OFFLINE_AFTER_MS = 60_000;

/** Every node keeps every card in memory. */
export const CARD_BYTES_MAX = 64 * 1024;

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

/** What an agent that serves EventMesh's sessions has registered with. */
export interface SessionRegistration {
  /** None stands for any. */
  readonly models: readonly string[];
  readonly capacity: number;
  readonly isReady: boolean;
}

export interface Agent {
  readonly tenant: string;
  readonly name: string;
  /** The JSON text of its `Card`. */
  readonly card: string;
  /** Of an A2A server that the mesh calls on the agent's behalf. */
  readonly url: string | null;
  /** Who set `url`. It is called only while this principal may read the inbox. Absent for an operator. */
  readonly urlSetBy?: Identity;
  /** The JSON text of what that server's own card says, which `card` overrides. */
  readonly described?: string;
  /** Set if it serves sessions, and so no tasks. */
  readonly sessions?: SessionRegistration;
  readonly options: AgentOptions;
  /** EventMesh's organisation and unit. */
  readonly unit: readonly [string, string] | null;
  /** The principal, or null for an operator. */
  readonly registeredBy: string | null;
}

/** The owner of an agent's name, inbox and card. It counts only where there is no ACL. */
export interface AgentOwner {
  readonly tenant: string;
  readonly name: string;
  /** Null for the operators. */
  readonly principal: string | null;
  /** Set once its card has been deleted. */
  readonly deletedAtMs?: number;
}

export function cardOf({ card, described = '{}' }: Agent): Card {
  return { ...(JSON.parse(described) as Card), ...(JSON.parse(card) as Card) };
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

/** The agent whose tasks a topic holds: as its inbox, or as dead letters from there. */
export function agentOfTopic(topic: string): string | undefined {
  if (!topic.startsWith(INBOXES)) return undefined;
  const origin = originOfDeadLetters(topic);
  if (origin !== undefined) return agentOfTopic(origin);
  const name = topic.slice(INBOXES.length);
  return NAME.test(name) ? name : undefined;
}

/** Whether a subscription's pattern could match an inbox. */
export function mayMatchInbox(pattern: string): boolean {
  return matchesTopic(pattern, inboxOf(pattern.split('/').at(-1) ?? ''));
}

export function agentOfInbox(topic: string): string | undefined {
  return topic.startsWith(INBOXES) && !isDeadLetterTopic(topic)
    ? topic.slice(INBOXES.length)
    : undefined;
}
