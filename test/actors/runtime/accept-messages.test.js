import t from 'tap';
import { ActorState } from '../../../dist/src/actors/runtime/actor-state.js';
import { acceptMessages } from '../../../dist/src/actors/runtime/mail.js';
import { range } from '../../../dist/src/lib/collections.js';

const from = (sender, sequence, overtakes) => ({ sender, sequence, overtakes });

t.test(
  'a repeat is dropped, within one batch too, but not a message that was overtaken',
  async (t) => {
    const state = new ActorState([]);
    const [first, second, third] = [from('a', 1), from('a', 2), from('a', 3, [2])];
    t.strictSame(acceptMessages(state, [first, first, third]), [first, third]);
    t.strictSame(acceptMessages(state, [third, second, second]), [second]);
  },
);

t.test("a batch encodes the senders' sequences once, and the stalest sender goes", async (t) => {
  const state = new ActorState([]);
  const senders = range(1024).map((index) => from(`s${index}`, 1));
  const sets = t.capture(state, 'set', state.set);
  acceptMessages(state, [...senders, from('s0', 2), from('new', 1)]);
  t.equal(sets().length, 1);
  t.strictSame(acceptMessages(state, [from('s0', 2), from('s2', 1), from('s1', 1)]), [
    from('s1', 1),
  ]);
});
