import { readdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { run } from '../../cli/support.js';
import { scratchFolder } from '../../support/folders.js';

t.test('the example runs two agents by itself, and leaves nothing behind', async (t) => {
  const script = fileURLToPath(new URL('../../../examples/agents.js', import.meta.url));
  const env = { TMPDIR: scratchFolder() };
  const { code, stdout } = await run([`Two words. ${'word '.repeat(13)}`], { script, env });
  t.equal(code, 0);
  t.match(stdout, /^Fine, at 2 words: Two words\.\n.*\nToo long, at 13 words/m);
  t.match(stdout, /\[completed\]\n.*counter: 2\n$/);
  t.strictSame(readdirSync(env.TMPDIR), []);
});
