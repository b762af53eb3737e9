import { check } from './checker.js';
import { seed } from './random.js';
import { TRANSPORTS } from './transports.js';

const VIOLATIONS_SHOWN = 10;

/** Ends a load, and asserts that it did its work and that every promise was kept. `readLog` may take the place of a tail. */
export async function assertPromisesKept(t, load, readLog) {
  const outcome = await load.finish(readLog);
  const { history } = load;
  const { receipts, holders } = history;
  t.comment(
    `${outcome.log.length} events, ${receipts.length} deliveries, ${outcome.deadLetters.length} dead letters`,
  );
  if (outcome.tasks)
    t.ok(outcome.tasks[0].sends.length > 0, `${outcome.tasks[0].sends.length} tasks`);
  if (outcome.later) {
    const [fired, deduped, followUps] = ['later', 'deduped', 'followUps'].map(
      (name) => outcome[name].log.length,
    );
    t.ok(
      fired > 0 && deduped > 0 && followUps > 0,
      `${fired} events fired, ${deduped} of ${outcome.deduped.history.copies.length} copies kept, ${followUps} follow-ups`,
    );
  }

  const used = new Set(receipts.map(({ holder }) => holders[holder].transport));
  t.strictSame([...used].sort(), Object.keys(TRANSPORTS).sort(), 'every transport delivered');
  const violations = check(history, outcome).slice(0, VIOLATIONS_SHOWN);
  t.strictSame(violations, [], `every promise was kept (CHAOS_SEED=${seed})`);
  return outcome;
}
