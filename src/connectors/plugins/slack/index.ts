import { definePlugin } from '../../index.js';
import { sinkConfig, sourceConfig } from './settings.js';

export const slack = definePlugin({
  name: 'slack',
  source: { config: sourceConfig, load: async () => (await import('./source.js')).receiveSlack },
  sink: { config: sinkConfig, load: async () => (await import('./sink.js')).openSlackSink },
  secrets: ['signingSecret', 'token'],
});
