import { toJson } from '../../lib/json/numbers.js';

// A2A 1.0's objects, as they are on the wire. Every task is kept so, whichever API made it.

/**
 * The members of a request that hold what a caller or an agent says: in A2A, in our own routes, and
 * in a session's chunk. A number in them is a `JsonNumber` wherever a double would change it, so
 * write whatever holds them with `toJson`.
 */
export const CONTENT_MEMBERS: ReadonlySet<string> = new Set([
  'data',
  'metadata',
  'message',
  'meta',
]);

export type Metadata = Record<string, unknown>;

/** It has exactly one of `text`, `raw` (Base64), `url` and `data`. */
export interface Part {
  readonly text?: string;
  readonly raw?: string;
  readonly url?: string;
  readonly data?: unknown;
  readonly filename?: string;
  readonly mediaType?: string;
  readonly metadata?: Metadata;
}

export interface Message {
  readonly messageId: string;
  readonly role: 'ROLE_USER' | 'ROLE_AGENT';
  readonly parts: readonly Part[];
  readonly taskId?: string;
  readonly contextId?: string;
  readonly referenceTaskIds?: readonly string[];
  readonly extensions?: readonly string[];
  readonly metadata?: Metadata;
}

export interface Artifact {
  readonly artifactId: string;
  readonly parts: readonly Part[];
  readonly name?: string;
  readonly description?: string;
  readonly extensions?: readonly string[];
  readonly metadata?: Metadata;
}

export interface TaskStatus {
  /** Such as `TASK_STATE_INPUT_REQUIRED`. */
  readonly state: string;
  readonly message?: Message;
  readonly timestamp: string;
}

export interface Task {
  readonly id: string;
  readonly contextId: string;
  readonly status: TaskStatus;
  readonly artifacts: readonly Artifact[];
  readonly history: readonly Message[];
  readonly metadata?: Metadata;
}

interface OfTask {
  readonly taskId: string;
  readonly contextId: string;
  readonly metadata?: Metadata;
}

export type StreamEvent =
  | { readonly statusUpdate: OfTask & { readonly status: TaskStatus } }
  | {
      readonly artifactUpdate: OfTask & {
        readonly artifact: Artifact;
        readonly append: boolean;
        readonly lastChunk: boolean;
      };
    };

/** Text is a text part, and any other JSON a data part. */
export function partOf(content: unknown): Part {
  return typeof content === 'string' ? { text: content } : { data: content };
}

/** The opposite of `partOf`, where the parts allow it. Otherwise the parts themselves. */
export function contentOf(parts: readonly Part[]): unknown {
  if (parts.every(({ text }) => text !== undefined)) return textOf(parts);
  const [first] = parts;
  return parts.length === 1 && first?.data !== undefined ? first.data : { parts };
}

/** Text as it is, and any other content as JSON. */
export function toText(content: unknown): string {
  return typeof content === 'string' ? content : toJson(content);
}

export function textOf(parts: readonly Part[]): string {
  return parts.map(({ text }) => text ?? '').join('');
}
