import { fileURLToPath } from 'node:url';
import t from 'tap';
import { run } from '../cli/support.js';

const { code, stdout, stderr } = await run(['1', '200', '100'], {
  script: fileURLToPath(new URL('fuzz.js', import.meta.url)),
  nodeArgs: ['--max-old-space-size=128'],
});
t.strictSame({ code, stderr }, { code: 0, stderr: '' }, 'only values and listed codes come out');

const { frames, events } = JSON.parse(stdout);
const FROM_EVERY_PARSER = [
  'value',
  'BAD_PAYLOAD',
  'BAD_MESSAGE_INDEX',
  'BAD_COMPRESSION',
  'BAD_SCHEMA_HEADER',
  'LIMIT_EXCEEDED',
];
t.hasOwnProps(frames, FROM_EVERY_PARSER, 'the mutated frames reach every parser');
t.hasOwnProps(events, [...FROM_EVERY_PARSER, 'BAD_EVENT'], 'and so do the mutated events');
