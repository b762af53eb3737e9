import t from 'tap';
import { CASES } from '../framing/support.js';
import { failsWith, run, scratchFile } from './support.js';

const linesOf = (stdout) =>
  stdout
    .split('\n')
    .slice(0, -1)
    .map((line) => JSON.parse(line));
const withoutMessage = ({ message, ...outcome }) =>
  'error' in outcome && !message ? 'an error with no message' : outcome;
const record = { topic: 't', partition: 0, offset: 5 };
const event = JSON.stringify({ records: { 't-0': [{ ...record, value: btoa('hi') }] } }, null, 2);

t.test('each Lambda case gives its lines, and exits 1 if anything failed', async (t) => {
  for (const { name, config, schemas, event, expect } of CASES.filter(
    ({ mode }) => mode === 'lambda',
  )) {
    const file = scratchFile('config.json', JSON.stringify({ ...config, schemas }));
    const { code, stdout } = await run(['decode', '--config', file], {
      input: JSON.stringify(event),
    });
    const lines = linesOf(stdout).map((line) =>
      line.error
        ? withoutMessage(line)
        : { ...line, key: withoutMessage(line.key), value: withoutMessage(line.value) },
    );
    const wanted = expect.records?.map(({ topic, partition, offset, key, value }) => ({
      topic,
      partition,
      offset,
      key,
      value,
    })) ?? [expect];
    const hasFailed = wanted.some((line) => line.error ?? line.key.error ?? line.value.error);
    t.strictSame({ code, lines }, { code: hasFailed ? 1 : 0, lines: wanted }, name);
  }
});

t.test('files as people save them', async (t) => {
  const saved = scratchFile('event.json', `\ufeff${event.replaceAll('\n', '\r\n')}\r\n\r\n`);
  t.strictSame(linesOf((await run(['decode', saved])).stdout), [
    { ...record, key: { absent: true }, value: { value: 'hi' } },
  ]);
  const { code, stdout } = await run(['decode'], { input: Buffer.from(event, 'utf16le') });
  t.equal(code, 1);
  t.match(linesOf(stdout), [{ error: 'BAD_EVENT', message: /save it as UTF-8/ }]);
  const typed = await run(['decode'], { input: event.replace('5,', 'NaN,') });
  t.match(linesOf(typed.stdout), [{ error: 'BAD_EVENT', message: /"N" at line 7, column 19/ }]);
});

t.test('a config that cannot be used', async (t) => {
  const decodeWith = (text) =>
    run(['decode', '--config', scratchFile('c.json', text)], { input: event });
  failsWith(t, await decodeWith('{"value": {"type": "arvo"}}'), /config file .*value\.type/);
  failsWith(t, await decodeWith('{"value": {"type": "glue"}}'), /value\.format must be one of/);
  failsWith(t, await decodeWith('{"value"'), /config file .* not valid JSON/);
});
