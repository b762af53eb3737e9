import { definePlugin } from '../../index.js';
import { sinkConfig, sourceConfig } from './settings.js';

export const s3 = definePlugin({
  name: 's3',
  source: { config: sourceConfig, load: async () => (await import('./source.js')).readBucket },
  sink: { config: sinkConfig, load: async () => (await import('./sink.js')).openBucketSink },
  secrets: ['secretAccessKey', 'sessionToken'],
  fileOnly: ['workerCredentials'],
});
