import { messageOf } from '../lib/errors.js';
import { MeshError } from '../model/errors.js';
import { type ClientSettings, SILENT_BEATS_MAX } from './settings.js';

/**
 * Asks for the credential. If the function throws or hangs, this rejects as for a node that is away,
 * so the caller backs off and asks again.
 */
export function tokenOf(
  { token, clock, heartbeatMs }: ClientSettings,
  signal: AbortSignal | undefined,
  leftMs = Infinity,
): Promise<string | undefined> {
  if (typeof token !== 'function') return Promise.resolve(token);
  return new Promise((resolve, reject) => {
    const timeoutMs = Math.min(leftMs, SILENT_BEATS_MAX * heartbeatMs);
    const end = () => {
      cancel();
      signal?.removeEventListener('abort', abort);
    };
    const fail = (why: string, cause?: unknown) => {
      end();
      reject(new MeshError('UNAVAILABLE', `the token function ${why}`, { cause }));
    };
    const abort = () => fail('is no longer awaited');
    const cancel = clock.after(timeoutMs, () => fail(`gave no token within ${timeoutMs} ms`));
    signal?.addEventListener('abort', abort);
    new Promise<string>((given) => given(token())).then(
      (given) => {
        end();
        resolve(given);
      },
      (cause: unknown) => fail(`failed: ${messageOf(cause)}`, cause),
    );
  });
}

export function headersWith(token: string | undefined): Record<string, string> {
  return token === undefined ? {} : { authorization: `Bearer ${token}` };
}
