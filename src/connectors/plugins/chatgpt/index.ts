import { definePlugin } from '../../index.js';
import { sinkConfig } from './settings.js';

export const chatgpt = definePlugin({
  name: 'chatgpt',
  sink: { config: sinkConfig, load: async () => (await import('./sink.js')).openChatSink },
  secrets: ['apiKey'],
});
