import fc from 'fast-check';
import t from 'tap';
import { Catalog } from '../../../dist/src/actors/topics/catalog.js';
import * as stored from '../../../dist/src/actors/topics/definitions.js';
import { matchesTopic, patternsOf, shapeOf } from '../../../dist/src/model/names.js';
import { updateMeta } from '../../../dist/src/storage/ports/meta-update.js';
import { memoryStorage } from '../../simulation/world/memory-storage.js';

const tenant = 'acme';

t.test('a change is told to those whom it concerns, and to no others', async (t) => {
  const { meta } = memoryStorage();
  const catalog = new Catalog(meta);
  await catalog.fresh();
  const heard = [];
  const hear = (who) => (news) => heard.push(news ? `${who}: ${news}` : who);
  for (const name of ['a/1', 'a/2', 'b/1', 'a/1_DLQ'])
    catalog.onSubscriptionChange(tenant, name, hear(`partition ${name}`));
  for (const name of ['a/+', 'a/1', 'b/1'])
    catalog.onTopicChange(tenant, name, hear(`feed ${name}`));
  for (const id of ['s', 'other']) catalog.onDefinitionChange(tenant, id, hear(`webhook ${id}`));
  for (const id of ['c', 'other']) catalog.onClientChange(tenant, id, hear(`client ${id}`));
  catalog.onSubscriptionChange('rival', 'a/1', hear('rival'));
  catalog.onRulesChange(hear('rules'));
  catalog.onClientChange(tenant, 'c', hear('removed'))();

  const store = (key, format) => async (value) => {
    await updateMeta(meta, key, format, () => value && { tenant, ...value });
    await catalog.fresh();
    return heard.splice(0);
  };
  const subscription = store(stored.subscriptionKey(tenant, 's'), stored.subscriptionFormat);
  const member = store(stored.memberKey(tenant, 's', 'c'), stored.memberFormat);
  const topic = store(stored.topicKey(tenant, 'a/2'), stored.topicFormat);
  const told = (incarnation) => [
    `partition a/1: ${incarnation}`,
    `partition a/2: ${incarnation}`,
    'webhook s',
  ];

  t.strictSame(await subscription({ id: 's', topic: 'a/+', incarnation: 'old' }), told('old'));
  t.strictSame(await member({ clientId: 'c', subscription: 'old' }), ['client c']);
  t.strictSame(await topic({ name: 'a/2', incarnation: 'i' }), ['feed a/+: a/2']);
  t.strictSame(await topic(undefined), ['feed a/+: a/2']);
  t.strictSame(await subscription({ id: 's', topic: 'a/+', incarnation: 'new' }), [
    ...told('old'),
    'client c',
    ...told('new'),
  ]);
  t.strictSame(await subscription(undefined), told('new'));
});

t.test('the patterns that are looked up for a topic are those that match it', async (t) => {
  const names = (...levels) =>
    fc
      .array(fc.constantFrom(...levels), { minLength: 1, maxLength: 3 })
      .map((all) => all.join('/'));
  const property = fc.property(
    names('a', 'b', '', 'a_DLQ'),
    fc.array(names('a', 'b', '', 'a_DLQ', '+', '+')),
    (topic, patterns) => {
      const found = patternsOf(topic, [...new Set(patterns.map(shapeOf))]);
      const isRight = (pattern) => found.includes(pattern) === matchesTopic(pattern, topic);
      return patterns.every(isRight) && new Set(found).size === found.length;
    },
  );
  t.doesNotThrow(() => fc.assert(property, { numRuns: 500 }));
});
