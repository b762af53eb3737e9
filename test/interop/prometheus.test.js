import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { scratchFile } from '../cli/support.js';
import { ADMIN_TOKEN, event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { requireProgram } from './support.js';

const RULES = fileURLToPath(new URL('../../examples/prometheus/alerts.yml', import.meta.url));
const program = requireProgram(t, 'promtool');

function promtool(args, input) {
  const { status, stdout, stderr } = spawnSync(program, args, { input, encoding: 'utf8' });
  return { status, output: stdout + stderr };
}

const { api } = await startMesh(t);
await api.subscribe('a "name"\\', 'orders/+');
await api.publish('orders/eu', event(1));
await api.receive('a "name"\\', 1);
const { text } = await api.as(ADMIN_TOKEN).request('GET', '/metrics');

t.test("the metrics pass promtool, but for the names that are EventMesh's", async (t) => {
  const complaints = promtool(['check', 'metrics'], text).output.split('\n').filter(Boolean);
  t.strictSame(
    complaints.filter((line) => !/^eventmesh_(?:\w+_count|a2a_\w+) .*should/.test(line)),
    [],
  );
});

t.test('the alerts are valid, and use only metrics that exist', async (t) => {
  t.match(promtool(['check', 'rules', RULES]), { status: 0, output: /SUCCESS: 10 rules/ });
  const names = new Set(readFileSync(RULES, 'utf8').match(/actormesh_\w+/g));
  t.strictSame(
    [...names].filter((name) => !text.includes(`# TYPE ${name} `)),
    [],
  );
});

t.test(
  'the first dead letter raises an alert, which then ends; a hand-off hides no lag',
  async (t) => {
    const age = (instance) =>
      `actormesh_subscription_oldest_unacked_age_seconds{instance="${instance}",tenant="a",topic="t",name="n"}`;
    const dead = {
      exp_labels: { severity: 'warning', topic: 't' },
      exp_annotations: { summary: 'Events of t were dead-lettered' },
    };
    const behind = {
      exp_labels: { severity: 'warning', tenant: 'a', topic: 't', name: 'n' },
      exp_annotations: { summary: 'n is over ten minutes behind on t' },
    };
    const test = {
      interval: '1m',
      input_series: [
        { series: 'actormesh_dead_letters_total{topic="t"}', values: '_x20 1+0x40' },
        { series: age('a'), values: '700+60x3 stale' },
        { series: age('b'), values: '_x4 940+60x5' },
      ],
      alert_rule_test: [
        { eval_time: '21m', alertname: 'ActormeshDeadLetters', exp_alerts: [dead] },
        { eval_time: '50m', alertname: 'ActormeshDeadLetters', exp_alerts: [] },
        { eval_time: '6m', alertname: 'ActormeshConsumerBehind', exp_alerts: [behind] },
      ],
    };
    const file = scratchFile('test.yml', JSON.stringify({ rule_files: [RULES], tests: [test] }));
    t.match(promtool(['test', 'rules', file]), { status: 0, output: /SUCCESS/ });
  },
);
