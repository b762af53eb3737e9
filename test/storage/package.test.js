import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { run } from '../cli/support.js';
import { projectWithTarball, ROOT } from '../support/packed.js';

const { dependencies } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
const project = projectWithTarball([...Object.keys(dependencies), 'tap', '@types/node']);
writeFileSync(join(project, 'package.json'), '{"type": "module"}');
cpSync(join(ROOT, 'examples/file-back-end.js'), join(project, 'file-back-end.js'));

function runScript(name, source) {
  writeFileSync(join(project, name), source);
  return run([], { script: join(project, name), cwd: project });
}

const contractTest = (wrap) => `
  import { metaStoreContract } from 'actormesh/contracts';
  import t from 'tap';
  import { openFileMetaStore } from './file-back-end.js';

  metaStoreContract(t, async (t) => {
    const path = t.testdir() + '/meta.json';
    const reopen = async () => ({ meta: (${wrap})(await openFileMetaStore(path, t.threw)) });
    return { storage: await reopen(), reopen };
  });`;

t.test("an author's back end passes the packed contract", async (t) => {
  const { code, stdout, stderr } = await runScript('good.js', contractTest('(meta) => meta'));
  t.strictSame({ code, stderr }, { code: 0, stderr: '' });
  t.match(stdout, /^ok \d+ - of racing writers exactly one wins/m);
});

t.test('one whose every writer wins fails it', async (t) => {
  const careless = `(meta) => ({
    ...meta,
    compareAndSet: (...args) => meta.compareAndSet(...args).then(() => true),
  })`;
  const { code, stdout } = await runScript('careless.js', contractTest(careless));
  t.equal(code, 1);
  t.match(stdout, /^not ok \d+ - of racing writers exactly one wins/m);
});

t.test('the packed server runs on it, and finds its subscription there again', async (t) => {
  const source = `
    import { createServer } from 'actormesh';
    import { fileBackEnd } from './file-back-end.js';

    const options = { host: '127.0.0.1', port: 0, workers: 1, runtime: { logLevel: 'error' } };
    const start = () => createServer(options, { backEnd: fileBackEnd('definitions.json') });
    const post = (path, body) => fetch(server.url + path, { method: 'POST', body: JSON.stringify(body) });
    let server = await start();
    await post('/events/subscribe', { clientId: 'billing', topic: 'orders' });
    await post('/events/publish?topic=orders', { specversion: '1.0', id: 'o-1', source: 's', type: 't' });
    await server.close();
    server = await start();
    const polled = await fetch(server.url + '/events/poll?clientId=billing&timeoutMs=20000');
    console.log((await polled.json())[0].event.id);
    await server.close();`;
  t.strictSame(await runScript('serve.js', source), { code: 0, stdout: 'o-1\n', stderr: '' });
  t.match(readFileSync(join(project, 'definitions.json'), 'utf8'), '"topic/default/orders"');
});

t.test('the ports, the helpers and the suites have types', async (t) => {
  writeFileSync(
    join(project, 'typed.ts'),
    `import { checkClaim, checkHeld, checkVersion, createServer, defineFormat } from 'actormesh';
    import type { BackEnd, EventLog, Fence, Mailbox, MetaStore, StateStore } from 'actormesh';
    import * as contracts from 'actormesh/contracts';
    import t from 'tap';

    declare const storage: { meta: MetaStore; state: StateStore; log: EventLog; mailbox: Mailbox };
    declare const fence: Fence;
    checkClaim(fence, checkHeld(fence, { epoch: 1 }).epoch);
    checkVersion('a table', 1, defineFormat<number>('a row', 1).decode(new Uint8Array()));
    const backEnd: BackEnd = { name: 'mine', open: async () => ({ meta: storage.meta }) };
    await createServer({}, { backEnd });
    const opening = <Ports>(own: Ports) => async () => ({ storage: own, reopen: async () => own });
    contracts.metaStoreContract(t, opening({ meta: storage.meta }));
    contracts.stateStoreContract(t, opening(storage));
    contracts.eventLogContract(t, opening(storage));
    contracts.mailboxContract(t, opening(storage));
    // @ts-expect-error
    contracts.eventLogContract(t, opening({ meta: storage.meta }));`,
  );
  const flags = '--noEmit --strict --skipLibCheck --module nodenext --types node'.split(' ');
  const script = join(ROOT, 'node_modules/typescript/bin/tsc');
  t.strictSame(await run([...flags, 'typed.ts'], { script, cwd: project }), {
    code: 0,
    stdout: '',
    stderr: '',
  });
});
