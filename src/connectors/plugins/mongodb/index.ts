import { definePlugin } from '../../index.js';
import { sinkConfig, sourceConfig } from './settings.js';

export const mongodb = definePlugin({
  name: 'mongodb',
  source: { config: sourceConfig, load: async () => (await import('./source.js')).watchCollection },
  sink: { config: sinkConfig, load: async () => (await import('./sink.js')).openCollectionSink },
  secrets: ['password'],
  paths: ['tlsCa'],
});
