import { definePlugin } from '../../index.js';
import { sinkConfig, sourceConfig } from './settings.js';

export const file = definePlugin({
  name: 'file',
  source: { config: sourceConfig, load: async () => (await import('./source.js')).readFile },
  sink: { config: sinkConfig, load: async () => (await import('./sink.js')).openFileSink },
  paths: ['path'],
});
