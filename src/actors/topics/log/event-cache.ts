import { CacheBudget } from '../../../lib/cache-budget.js';

/** Records that one worker keeps in memory, over all its logs. The rest is read from storage. */
const CACHE_BYTES = 16 * 1024 * 1024;

/** The shared budget of the logs' caches. */
export class EventCache extends CacheBudget {
  constructor() {
    super(CACHE_BYTES);
  }
}
