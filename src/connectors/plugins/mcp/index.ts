import { definePlugin } from '../../index.js';
import { sinkConfig } from './settings.js';

export const mcp = definePlugin({
  name: 'mcp',
  sink: { config: sinkConfig, load: async () => (await import('./sink.js')).openMcpSink },
  secrets: ['token'],
  fileOnly: ['command', 'args', 'env'],
});
