// Fastify that parses each published event, writes it to the topic's tails, if any, and drops it.
import type { ServerResponse } from 'node:http';
import Fastify from 'fastify';
import { entryOf } from '../../src/lib/collections.js';

interface Route {
  Querystring: { topic: string };
}

const topics = new Map<string, { count: number; tails: ServerResponse[] }>();
const topicOf = (name: string) => entryOf(topics, name, () => ({ count: 0, tails: [] }));
const app = Fastify();

app.post<Route>('/events/publish', ({ query, body }, reply) => {
  const topic = topicOf(query.topic);
  topic.count += 1;
  if (topic.tails.length > 0) {
    const message = Buffer.from(`data: ${JSON.stringify(body)}\n\n`);
    for (const tail of topic.tails) tail.write(message);
  }
  return reply.code(202).send({ status: 'accepted' });
});

app.get<Route>('/events/tail', ({ query }, reply) => {
  const { raw } = reply.hijack();
  raw.writeHead(200, { 'content-type': 'text/event-stream' }).write(': connected\n\n');
  topicOf(query.topic).tails.push(raw);
});

app.get<Route>('/count', ({ query }, reply) => reply.send(topicOf(query.topic).count));

console.log(await app.listen({ host: '127.0.0.1', port: 0 }));
