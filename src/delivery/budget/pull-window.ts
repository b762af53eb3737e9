import { Serial } from '../../lib/async.js';
import type { Source } from '../source.js';
import type { Reservation } from './send-budget.js';
import { SendWindow } from './send-window.js';

/** A puller's window. One source at a time waits for the budget, and the others are set aside. */
export class PullWindow extends SendWindow {
  readonly #setAside = new Serial();
  #waiting: { readonly source: Source; readonly giveUp: AbortController } | undefined;

  /** The source's pull counts as pending meanwhile. Undefined if the wait was ended. */
  async waitFor(source: Source, window: number, bytes: number): Promise<Reservation | undefined> {
    const giveUp = new AbortController();
    this.#waiting = { source, giveUp };
    source.pending = { window, isRecalled: false };
    const reservation = await this.reserve(bytes, giveUp.signal);
    this.#waiting = undefined;
    if (!giveUp.signal.aborted) return reservation;
    reservation?.release();
    source.pending = undefined;
    return undefined;
  }

  /** Ends the wait of this source, or of any. Returns whether there was one. */
  stopWaiting(source = this.#waiting?.source): boolean {
    if (!source || this.#waiting?.source !== source) return false;
    this.#waiting.giveUp.abort('the pull is recalled');
    return true;
  }

  /** The source shows no events until it is its turn. Each release brings one source back. */
  setAside(source: Source, onReturn: () => void): void {
    const { ready, lastAttemptReady } = source;
    Object.assign(source, { ready: false, lastAttemptReady: false, isBackingOff: true });
    void this.#setAside.run(async () => {
      if (!this.isEmpty) await this.released();
      source.ready ||= ready;
      source.lastAttemptReady ||= lastAttemptReady;
      source.isBackingOff = false;
      onReturn();
    });
  }
}

/** After a failure a source backs off too, but its status is then unknown. */
export function isSetAside({ isBackingOff, isKnown }: Source): boolean {
  return isBackingOff && isKnown;
}
