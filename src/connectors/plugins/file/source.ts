import type { Source } from '../../index.js';
import type { SourceConfig } from './index.js';
export const readFile: Source<SourceConfig> = () => {
  throw new Error('not written yet');
};
