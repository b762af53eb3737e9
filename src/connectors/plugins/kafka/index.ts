import { definePlugin } from '../../index.js';
import { sinkConfig, sourceConfig } from './settings.js';

export const kafka = definePlugin({
  name: 'kafka',
  source: { config: sourceConfig, load: async () => (await import('./source.js')).readKafka },
  sink: { config: sinkConfig, load: async () => (await import('./sink.js')).openKafkaSink },
  secrets: ['password', 'token'],
  paths: ['caFile', 'certFile', 'keyFile'],
});
