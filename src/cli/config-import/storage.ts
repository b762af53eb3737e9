import { posix } from 'node:path';
import type { Property } from './properties.js';
import { faultIn, integerOf, listOf, type Translation } from './translation.js';

const OTHER_PLUGINS = ['knative', 'mongodb', 'pravega', 'pulsar', 'rabbitmq', 'redis'];
const SASL_MECHANISMS = ['PLAIN', 'SCRAM-SHA-256', 'SCRAM-SHA-512'];
/** What EventMesh ships in the place of RocketMQ's keys. */
const PLACEHOLDER = /^\*+$/;
/** An option of a JAAS login module, whose value may be in either kind of quotes. */
const JAAS_OPTION = /([\w.]+)\s*=\s*(?:(["'])((?:\\.|(?!\2)[^\\])*)\2|([^\s;]+))/g;

export function translateStorage(from: Translation): void {
  // Beside EventMesh's folder, and so on the same volume. The mesh cannot read what is in it.
  from.copy('storage.data', from.take('eventmesh.offset.path'), ({ value }) =>
    posix.join(value.replaceAll('\\', '/'), '../actormesh'),
  );
  const type = from.take(
    'eventmesh.storage.type',
    'eventMesh.storage.plugin.type',
    'eventMesh.connector.plugin.type',
  );
  if (!type) return;
  const name = type.value.toLowerCase();
  if (name === 'kafka') return translateKafka(from);
  if (name === 'rocketmq' || name === 'rocketmq5') return translateRocketMq(from, name);
  if (name === 'memory' || name === 'standalone') return;
  if (!OTHER_PLUGINS.includes(name))
    throw faultIn(
      type,
      `'${type.value}' is none of EventMesh's plugins, such as kafka or rocketmq`,
    );
  from.leave(type, 'The only brokers are Kafka and RocketMQ.');
  from.warnings.push(`${name} cannot be the storage, so events are kept in the data folder`);
}

function translateKafka(from: Translation): void {
  const take = (name: string) => from.take(`eventMesh.server.kafka.${name}`);
  from.set('storage.type', 'kafka');
  translateAddresses(from, 'storage.kafka.brokers', 'kafka');
  from.copy('storage.kafka.replicationFactor', take('num.replicationFactors'), integerOf);
  from.copy('runtime.topicDefaults.partitions', take('num.partitions'), integerOf);

  const protocol = from.take(...kafkaKeys('security.protocol'));
  if (!protocol) return;
  if (!/^(?:SASL_)?(?:PLAINTEXT|SSL)$/i.test(protocol.value))
    throw faultIn(protocol, `'${protocol.value}' is no protocol of Kafka's`);
  if (/SSL$/i.test(protocol.value)) translateKafkaTls(from);
  if (/^SASL/i.test(protocol.value)) translateKafkaSasl(from);
}

function kafkaKeys(name: string): string[] {
  return [`kafka.${name}`, name];
}

function translateKafkaTls(from: Translation): void {
  from.set('storage.kafka.tls.enabled', true);
  if (from.peek(...kafkaKeys('ssl.truststore.type'))?.value.toUpperCase() === 'PEM') {
    from.take(...kafkaKeys('ssl.truststore.type'));
    from.copy('storage.kafka.tls.caFile', from.take(...kafkaKeys('ssl.truststore.location')));
  } else if (from.peek(...kafkaKeys('ssl.truststore.location'))) {
    from.warnings.push("export Kafka's trust store as PEM, and set storage.kafka.tls.caFile");
  }
  if (from.peek(...kafkaKeys('ssl.keystore.location')))
    from.warnings.push(
      "export Kafka's key store as PEM, and set storage.kafka.tls.certFile and keyFile",
    );
}

function translateKafkaSasl(from: Translation): void {
  const mechanism = from.peek(...kafkaKeys('sasl.mechanism'))?.value.toUpperCase() ?? 'GSSAPI';
  const { username, password } = optionsOf(from.peek(...kafkaKeys('sasl.jaas.config')));
  if (!SASL_MECHANISMS.includes(mechanism) || !username || !password) {
    from.warnings.push(
      `the login to Kafka (${mechanism}) is not carried over; set storage.kafka.sasl`,
    );
    return;
  }
  from.take(...kafkaKeys('sasl.mechanism'));
  from.take(...kafkaKeys('sasl.jaas.config'));
  from.set('storage.kafka.sasl', { mechanism, username, password });
}

function optionsOf(jaas: Property | undefined): Record<string, string | undefined> {
  return Object.fromEntries(
    Array.from(jaas?.value.matchAll(JAAS_OPTION) ?? [], ([, name = '', , quoted, bare]) => [
      name,
      quoted?.replace(/\\(.)/g, '$1') ?? bare,
    ]),
  );
}

function translateRocketMq(from: Translation, plugin: string): void {
  from.set('storage.type', 'rocketmq');
  translateAddresses(from, 'storage.rocketmq.nameServers', plugin);
  for (const name of ['cluster', 'accessKey', 'secretKey']) {
    const property = from.take(`eventMesh.server.${plugin}.${name}`);
    if (PLACEHOLDER.test(property?.value ?? '')) from.leave(property, 'It is only a placeholder.');
    else from.copy(`storage.rocketmq.${name}`, property);
  }
}

function translateAddresses(from: Translation, setting: string, plugin: string): void {
  const addresses = from.take('namesrvAddr', `eventMesh.server.${plugin}.namesrvAddr`);
  // Kafka's clients ignore a listener's name before an address.
  from.copy(setting, addresses, (list) => listOf(list).map((one) => one.replace(/^\w+:\/\//, '')));
  if (addresses) return;
  from.warnings.push(
    `no file has the broker's address; set ${setting}, or also import ${plugin}-client.properties`,
  );
}
