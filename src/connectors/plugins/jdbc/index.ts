import { definePlugin } from '../../index.js';
import { sinkConfig, sourceConfig } from './settings.js';

export const tableSink = {
  config: sinkConfig,
  load: async () => (await import('./sink.js')).openTableSink,
};

export const jdbc = definePlugin({
  name: 'jdbc',
  source: { config: sourceConfig, load: async () => (await import('./source.js')).pollTable },
  sink: tableSink,
  secrets: ['password'],
  paths: ['tlsCa'],
});
