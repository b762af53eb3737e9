// A connector's plugin: its source counts, and its sink prints. See docs/connectors/plugins.md.
import { definePlugin, field, Refused, z } from 'actormesh/connectors';

async function* count({ upTo }, { position = '0' }) {
  for (let n = Number(position) + 1; n <= upTo; n++) {
    yield { records: [{ id: String(n), key: 'all', data: { n } }], position: String(n) };
  }
}

function print() {
  return {
    concurrency: 1,
    async write(entry) {
      if (entry.body().length === 0) throw new Refused('there is nothing to print');
      console.log(entry.body().toString());
    },
  };
}

export default definePlugin({
  name: 'counter',
  source: { config: z.strictObject({ upTo: field.integer(1) }), load: async () => count },
  sink: { config: z.strictObject({}), load: async () => print },
});
