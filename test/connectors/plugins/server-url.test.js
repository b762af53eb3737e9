import t from 'tap';
import { addressOf } from '../../../dist/src/connectors/plugins/jdbc/server.js';
import { openExchangeSink } from '../../../dist/src/connectors/plugins/rabbitmq/sink.js';
import { openStreamSink } from '../../../dist/src/connectors/plugins/redis/sink.js';

t.test("a bare percent sign in a URL's password names the setting", async (t) => {
  const context = { id: 'a', signal: new AbortController().signal };
  const at = (scheme) => ({ url: `${scheme}://me:100%@127.0.0.1:1/0` });
  const cause = /config\.url: a percent sign/;
  await t.rejects(addressOf(at('mysql'), 1), cause);
  await t.rejects(openStreamSink(at('redis'), context), cause);
  await t.rejects(openExchangeSink(at('amqp'), context), cause);
});
