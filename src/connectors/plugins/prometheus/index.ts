import { definePlugin } from '../../index.js';
import { sourceConfig } from './settings.js';

export const prometheus = definePlugin({
  name: 'prometheus',
  source: { config: sourceConfig, load: async () => (await import('./source.js')).scrapeMetrics },
  secrets: ['token'],
});
