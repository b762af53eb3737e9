import { createHmac, timingSafeEqual } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { MeshError } from '../../model/errors.js';
import { attributesOf, bodyOf, type MeshEvent } from '../../model/event/index.js';

export interface SignatureSettings {
  /** Any of them will do, so that one can replace another. With none, nothing is checked. */
  readonly secrets: readonly string[];
  /** Refuses EventMesh's form, which leaves the data out. */
  readonly coversData: boolean;
}

/** So many take about 10 ms, and then the thread serves others. */
const EVENTS_PER_SLICE = 1000;

export async function checkSignatures(
  events: readonly MeshEvent[],
  settings: SignatureSettings,
): Promise<void> {
  for (const [index, { json }] of events.entries()) {
    if (index > 0 && index % EVENTS_PER_SLICE === 0) await nextTurn();
    const fault = faultOf(json, settings);
    if (fault === undefined) continue;
    throw events.length === 1
      ? new MeshError('UNAUTHORIZED', fault)
      : new MeshError('UNAUTHORIZED', `${fault} (event at index ${index})`, { index });
  }
}

function faultOf(json: Uint8Array, { secrets, coversData }: SignatureSettings): string | undefined {
  const { id, source, type, datacontenttype, emsignature, emdatasignature } = attributesOf(json);
  const signature = emdatasignature ?? (coversData ? undefined : emsignature);
  if (signature === undefined) {
    if (emsignature !== undefined) {
      return 'missing signature: emsignature leaves the data out; set the extension emdatasignature, or turn off security.gate.signature.coversData';
    }
    return `missing signature: set the extension ${coversData ? 'emdatasignature' : 'emsignature'}`;
  }
  // No attribute can hold a line feed, whereas any may hold EventMesh's bar.
  const signed =
    emdatasignature === undefined
      ? Buffer.from([id, source, type].join('|'))
      : Buffer.concat([
          Buffer.from([id, source, type, datacontenttype, ''].join('\n')),
          bodyOf(json),
        ]);
  const given = Buffer.from(String(signature));
  const isGood = secrets.some((secret) => {
    const expected = Buffer.from(createHmac('sha256', secret).update(signed).digest('hex'));
    return given.length === expected.length && timingSafeEqual(given, expected);
  });
  return isGood ? undefined : 'signature mismatch';
}
