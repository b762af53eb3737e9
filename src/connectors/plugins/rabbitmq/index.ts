import { definePlugin } from '../../index.js';
import { sinkConfig, sourceConfig } from './settings.js';

export const rabbitmq = definePlugin({
  name: 'rabbitmq',
  source: { config: sourceConfig, load: async () => (await import('./source.js')).readQueue },
  sink: { config: sinkConfig, load: async () => (await import('./sink.js')).openExchangeSink },
  secrets: ['password'],
});
