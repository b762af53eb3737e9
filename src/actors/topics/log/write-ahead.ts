import type { StateEntry } from '../../../storage/ports/index.js';
import type { ActorContext } from '../../runtime/actor.js';

/**
 * Stores state at once, ahead of a step that the turn's commit does not cover. It fails for a
 * deposed owner, so with no entries it checks that the actor may take that step.
 */
export function writeAhead(
  { storage, fence }: ActorContext,
  puts: readonly StateEntry[] = [],
): Promise<void> {
  return storage.state.write(fence, { puts, deletes: [] });
}
