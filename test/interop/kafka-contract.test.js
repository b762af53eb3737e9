import t from 'tap';
import { openKafka } from '../../dist/src/storage/kafka/index.js';
import { brokerContract } from '../contracts/broker.js';
import { startKafka } from '../support/kafka.js';

const { address } = await startKafka(t);

brokerContract(t, async (t) => {
  const broker = await openKafka({ brokers: [address], tls: { enabled: false } }, 'contract');
  t.teardown(() => broker.close());
  return broker;
});
