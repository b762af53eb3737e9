import type { ActorStorage, Fence } from '../../storage/ports/index.js';

/** Removes a log that an actor keeps under another name than its own. It need not exist. */
export async function destroySideLog({ log, state }: ActorStorage, fence: Fence): Promise<void> {
  // A back end may keep a name's log and state together, and lets go only when both are gone.
  await state.claim(fence);
  await log.claim(fence);
  await log.destroy(fence);
  await state.forget(fence);
}
