import { definePlugin } from '../../index.js';
import { sinkConfig, sourceConfig } from './settings.js';

export const http = definePlugin({
  name: 'http',
  aliases: ['knative', 'openfunction'],
  source: { config: sourceConfig, load: async () => (await import('./source.js')).receiveHttp },
  sink: { config: sinkConfig, load: async () => (await import('./sink.js')).openHttpSink },
  secrets: ['secret', 'token'],
});
