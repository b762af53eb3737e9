import { startKafka as start } from '../../scripts/servers/kafka.js';
import { hasMaven, NO_MAVEN } from '../../scripts/servers/maven.js';
import { scratchFolder } from './folders.js';

/** A Kafka server until the test ends. Without Java the file is skipped, except in CI. */
export async function startKafka(t, options) {
  if (!hasMaven() && !process.env.CI) {
    t.plan(0, NO_MAVEN);
    process.exit();
  }
  // For working on a test without waiting for a server each time.
  if (process.env.KAFKA_ADDRESS && !options) return { address: process.env.KAFKA_ADDRESS };
  const kafka = await start(scratchFolder(), options);
  t.teardown(() => kafka.stop());
  return kafka;
}
