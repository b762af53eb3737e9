import t from 'tap';
import { FAULTS } from '../chaos/cluster-faults.js';
import { runUnderFaults } from '../chaos/cluster-run.js';
import { seed } from '../chaos/random.js';
import { kafkaEnvironment, Outsider, startKafka } from '../support/kafka.js';
import { requireNats } from '../support/nats.js';

requireNats(t);
t.setTimeout(570_000);
t.comment(`CHAOS_SEED=${seed}`);

const kafka = await startKafka(t);
const { readLog } = new Outsider(t, kafka);

t.test('each kind of fault in a cluster on Kafka breaks no promise', { timeout: 0 }, (t) =>
  runUnderFaults(t, { kinds: Object.keys(FAULTS), env: kafkaEnvironment(kafka), readLog }),
);
