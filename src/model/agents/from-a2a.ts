import type { Artifact, Message, Metadata } from './a2a.js';
import { type Change, stateOfWire } from './task.js';

interface WireStatus {
  readonly state?: string;
  readonly message?: Message;
}

/** One event of an A2A agent's stream, in its wire form, where defaults are left out. */
export interface AgentEvent {
  readonly task?: {
    readonly status?: WireStatus;
    readonly artifacts?: readonly Artifact[];
    readonly metadata?: Metadata;
  };
  readonly message?: Message;
  readonly statusUpdate?: { readonly status?: WireStatus; readonly metadata?: Metadata };
  readonly artifactUpdate?: {
    readonly artifact?: Artifact;
    readonly append?: boolean;
    readonly lastChunk?: boolean;
    readonly metadata?: Metadata;
  };
}

/** What an event of an agent that speaks A2A does to the mesh's task. */
export function changesOf(event: AgentEvent, newId: () => string): Change[] {
  const { task, message, statusUpdate, artifactUpdate } = event;
  const said = (given: Partial<Message> | undefined): Message | undefined =>
    given?.parts?.length
      ? {
          ...given,
          parts: given.parts,
          messageId: given.messageId ?? newId(),
          role: 'ROLE_AGENT',
          taskId: undefined,
          contextId: undefined,
        }
      : undefined;
  const whole = ({ artifactId = newId(), parts = [], ...rest }: Partial<Artifact>) => ({
    ...rest,
    artifactId,
    parts,
  });

  if (message) return [{ state: 'completed', message: said(message), isDirect: true }];
  if (artifactUpdate?.artifact) {
    const { artifact, append, lastChunk, metadata } = artifactUpdate;
    return [{ artifact: whole(artifact), append, lastChunk, metadata }];
  }
  const { status, metadata } = task ?? statusUpdate ?? {};
  const state = stateOfWire(status?.state ?? '') ?? 'submitted';
  return [
    ...(task?.artifacts ?? []).map((artifact) => ({ artifact: whole(artifact) })),
    // The mesh has made the task already.
    ...(state === 'submitted' ? [] : [{ state, message: said(status?.message), metadata }]),
  ];
}
