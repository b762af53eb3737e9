import { pino } from 'pino';
import t from 'tap';
import { createServer } from '../../dist/src/index.js';
import { scratchFolder } from '../support/folders.js';

const data = scratchFolder();
const errors = [];
const logger = pino({ level: 'error' }, { write: (line) => errors.push(JSON.parse(line).cause) });

let failBackEnd;
const backEnd = {
  name: 'stubborn',
  open({ builtIn, fail }) {
    failBackEnd = fail;
    return { log: builtIn.log, close: () => Promise.reject(new Error('it will not close')) };
  },
};

/** Each start shows that the one before it has let go of the data folder. */
const start = (parts) =>
  createServer(
    { host: '127.0.0.1', port: 0, workers: 1, data },
    { environment: {}, logger, backEnd, ...parts },
  );

t.test('a part that fails to stop does not keep the others from stopping', async (t) => {
  await t.rejects((await start()).close(), { message: 'it will not close' });
  t.match(errors, [/it will not close/]);

  const broker = () => Promise.reject(new Error('no broker there'));
  await t.rejects(start({ broker }), { message: 'no broker there' }, 'a start keeps its own cause');

  const server = await start();
  const cause = new Error('the store is gone');
  failBackEnd(cause);
  t.equal(await server.closed, cause);
});
