import { messageOf } from '../../lib/errors.js';

/** The other system will never take this event. It is dead-lettered, and the others go on. */
export class Refused extends Error {
  override readonly name = 'Refused';
}

/** The other system asks for a pause. A sink gets the same write again after it. */
export class Busy extends Error {
  override readonly name = 'Busy';
  readonly retryAfterMs: number;

  constructor(retryAfterMs: number, message = 'the other system asks for a pause') {
    super(message);
    this.retryAfterMs = retryAfterMs;
  }
}

/** A failure that the operator can fix by a setting, such as a wrong password. */
export class BadSetting extends Error {
  override readonly name = 'BadSetting';

  constructor(settings: string | readonly string[], cause: unknown) {
    const names = [settings].flat().map((setting) => `config.${setting}`);
    super(`check ${names.join(' and ')}: ${messageOf(cause)}`, { cause });
  }
}
