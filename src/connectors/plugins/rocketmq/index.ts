import { definePlugin } from '../../index.js';
import { sinkConfig, sourceConfig } from './settings.js';

export const rocketmq = definePlugin({
  name: 'rocketmq',
  source: { config: sourceConfig, load: async () => (await import('./source.js')).readRocketMq },
  sink: { config: sinkConfig, load: async () => (await import('./sink.js')).openRocketMqSink },
  secrets: ['secretKey'],
});
