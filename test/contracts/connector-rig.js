import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { connect } from '../../dist/src/client/index.js';
import { createServer } from '../../dist/src/index.js';
import { eventually } from '../support/wait.js';

const CLI = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url));
const ADMIN_TOKEN = 'test-admin-token';
/** The other system may be a server that is slow to come back. */
const PATIENCE_MS = 90_000;

/** A mesh in this process, and real workers beside it, until the test ends. */
export class ConnectorRig {
  /** Workers run in it. */
  folder = mkdtempSync(join(tmpdir(), 'actormesh-'));
  #workers = [];

  /** `options` and `parts` are those of `createServer`. */
  static async start(t, options = {}, parts = {}) {
    const rig = new ConnectorRig();
    rig.server = await createServer(
      {
        ...{ host: '127.0.0.1', port: 0, workers: 1, adminToken: ADMIN_TOKEN },
        ...{ data: join(rig.folder, 'data'), runtime: { logLevel: 'warn' }, ...options },
      },
      { environment: {}, ...parts },
    );
    rig.url = rig.server.url;
    rig.client = connect({ url: rig.url, token: ADMIN_TOKEN });
    t.teardown(async () => {
      await Promise.all(rig.#workers.map((worker) => worker.kill()));
      await rig.client.close();
      await rig.server.close();
      rmSync(rig.folder, { recursive: true, force: true });
    });
    return rig;
  }

  /** Resolves to the JSON body, and throws unless the status is 2xx. */
  async admin(method, path, body) {
    const response = await fetch(this.url + path, {
      method,
      headers: { authorization: `Bearer ${ADMIN_TOKEN}` },
      body: JSON.stringify(body),
    });
    const answer = await response.json();
    if (response.ok) return answer;
    throw Object.assign(new Error(answer.error), { status: response.status, code: answer.code });
  }

  /** Runs `actormesh connectors` with these definitions, and further settings, in a config file. */
  async startWorker(definitions = [], { env, args, ...settings } = {}) {
    const file = join(this.folder, `worker-${this.#workers.length}.json`);
    const connector = { definitions, heartbeatMs: 500, maxBackoffMs: 1000, ...settings };
    writeFileSync(file, JSON.stringify({ connector }));
    const flags = [
      '--url',
      this.url,
      '--config',
      file,
      ...(args ?? ['--admin-token', ADMIN_TOKEN]),
    ];
    const worker = new Worker(flags, { cwd: this.folder, env: { PATH: process.env.PATH, ...env } });
    this.#workers.push(worker);
    worker.url = await worker.until(() => /^listening on (\S+)\n/m.exec(worker.stdout)?.[1]);
    return worker;
  }

  /** Resolves to a list that grows with each event of the topic, once each, with its text in `raw`. */
  async observe(topic) {
    const events = [];
    const seen = new Set();
    await this.client.consume({ topic, group: 'observer' }, (event, { partition, offset, raw }) => {
      if (seen.has(`${partition} ${offset}`)) return;
      seen.add(`${partition} ${offset}`);
      events.push({ ...event, raw });
    });
    return events;
  }
}

class Worker {
  stdout = '';
  stderr = '';
  isRunning = true;

  constructor(flags, options) {
    this.child = spawn(process.execPath, [CLI, 'connectors', ...flags], options);
    this.child.stdout.setEncoding('utf8').on('data', (text) => (this.stdout += text));
    this.child.stderr.setEncoding('utf8').on('data', (text) => (this.stderr += text));
    this.exited = once(this.child, 'close').then(([code, signal]) => {
      this.isRunning = false;
      return code ?? signal;
    });
  }

  kill(signal = 'SIGKILL') {
    this.child.kill(signal);
    return this.exited;
  }

  async get(path) {
    return (await fetch(this.url + path)).json();
  }

  /** Resolves to a connector's entry in /control/status, once it is as wanted. */
  status(id, isWanted = () => true) {
    return this.until(async () =>
      (await this.get('/control/status')).find((each) => each.id === id && isWanted(each)),
    );
  }

  running(id) {
    return this.status(id, ({ state }) => state === 'running');
  }

  /** Resolves to the first truthy result. If there is none, the error has the worker's log. */
  until(probe, what = probe.toString()) {
    const whileAlive = () => (this.isRunning ? probe() : Promise.reject(new Error('it has ended')));
    return eventually(whileAlive, what, PATIENCE_MS).catch((error) => {
      throw new Error(`${error.message}\nThe worker said:\n${this.stderr.slice(-4000)}`);
    });
  }
}
