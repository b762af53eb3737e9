import { definePlugin } from '../../index.js';
import { tableSink } from '../jdbc/index.js';
import { sourceConfig } from './settings.js';

export const canal = definePlugin({
  name: 'canal',
  source: { config: sourceConfig, load: async () => (await import('./source.js')).readBinlog },
  sink: tableSink,
  secrets: ['password'],
  paths: ['tlsCa'],
});
