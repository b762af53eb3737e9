import { fromErrorBody, MeshError } from '../model/errors.js';
import type { MeshEvent } from '../model/event/index.js';
import type { Decode, Framing } from '../model/framing.js';

/** Each task copies its events for a decoding thread, which may stop long before their end. */
const EVENTS_PER_TASK = 1000;

/** For a topic that validates: rejects with the first event that cannot be decoded. */
export async function checkDecodable(
  decode: Decode,
  tenant: string,
  framing: Framing,
  events: readonly MeshEvent[],
): Promise<void> {
  for (let index = 0; index < events.length;) {
    const rest = events.slice(index, index + EVENTS_PER_TASK).map(({ json }) => json);
    const { outcomes, obstacle } = await decode({
      tenant,
      framing,
      events: rest,
      checksOnly: true,
    });
    for (const outcome of outcomes) {
      if (!(outcome instanceof Uint8Array)) {
        const where = events.length > 1 ? ` (event at index ${index})` : '';
        const message = `the data cannot be decoded: ${outcome.error}${where}`;
        throw new MeshError(outcome.code, message, { index });
      }
      index += 1;
    }
    if (obstacle) throw fromErrorBody(obstacle);
  }
}
