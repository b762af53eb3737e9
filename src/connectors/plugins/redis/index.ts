import { definePlugin } from '../../index.js';
import { sinkConfig, sourceConfig } from './settings.js';

export const redis = definePlugin({
  name: 'redis',
  source: { config: sourceConfig, load: async () => (await import('./source.js')).readStream },
  sink: { config: sinkConfig, load: async () => (await import('./sink.js')).openStreamSink },
  secrets: ['password'],
});
