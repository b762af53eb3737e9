import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { type Artifact, type Part, type Task, textOf } from '../../model/agents/a2a.js';
import { artifactSchema, messageSchema } from '../../model/agents/a2a-schemas.js';
import { type AgentEvent, changesOf } from '../../model/agents/from-a2a.js';
import { type Change, isAtRest } from '../../model/agents/task.js';
import { validate } from '../../model/validate.js';

const content = z.object({
  message: messageSchema.optional(),
  artifact: artifactSchema.optional(),
});

/** What our task has of a server's task, so that a snapshot of that one adds only what is new. */
export class Transcript {
  readonly #parts: Map<string, Part[]>;
  readonly #messageIds: Set<string>;
  readonly #newId: () => string;
  #lastStatus: unknown;

  constructor({ artifacts, history }: Task, newId: () => string) {
    this.#parts = new Map(artifacts.map(({ artifactId, parts }) => [artifactId, [...parts]]));
    this.#messageIds = new Set(history.map(({ messageId }) => messageId));
    this.#newId = newId;
  }

  /** Throws if the event is malformed. */
  add(event: AgentEvent): Change[] {
    const changes = event.task ? this.#newChangesIn(event.task) : changesOf(event, this.#newId);
    for (const { artifact, append, message } of changes) {
      validate(content, { artifact, message }, 'field', 'INVALID_REQUEST');
      if (message) this.#messageIds.add(message.messageId);
      if (!artifact) continue;
      const parts = (append && this.#parts.get(artifact.artifactId)) || [];
      for (const part of artifact.parts) parts.push(part);
      this.#parts.set(artifact.artifactId, parts);
    }
    return changes;
  }

  #newChangesIn({ artifacts = [], status, metadata }: NonNullable<AgentEvent['task']>): Change[] {
    const isRepeat = isDeepStrictEqual(status, this.#lastStatus);
    this.#lastStatus = status;
    const isNew = ({ state, message }: Change) =>
      (state && isAtRest(state)) || !(isRepeat || this.#messageIds.has(message?.messageId ?? ''));
    return [
      ...artifacts.flatMap((artifact, at) => this.#restOf(artifact, at)),
      ...changesOf({ statusUpdate: { status, metadata } }, this.#newId).filter(isNew),
    ];
  }

  #restOf(given: Partial<Artifact>, at: number): Change[] {
    const { artifactId = `artifact-${at}`, parts = [] } = given;
    const known = this.#parts.get(artifactId);
    const rest = known && partsAfter(known, parts);
    if (!rest) return [{ artifact: { ...given, artifactId, parts } }];
    if (rest.length === 0) return [];
    return [{ artifact: { ...given, artifactId, parts: rest }, append: true }];
  }
}

/** Undefined if the artifact has been replaced. A snapshot may lag behind the stream. */
function partsAfter(known: readonly Part[], parts: readonly Part[]): Part[] | undefined {
  if (known.slice(0, parts.length).every((part, at) => isDeepStrictEqual(part, parts[at])))
    return parts.slice(known.length);
  // Some servers join the pieces of a text.
  if (![...known, ...parts].every(({ text }) => text !== undefined)) return undefined;
  const [before, now] = [textOf(known), textOf(parts)];
  if (!now.startsWith(before)) return undefined;
  return now === before ? [] : [{ text: now.slice(before.length) }];
}
