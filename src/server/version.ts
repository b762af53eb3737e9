import { createRequire } from 'node:module';

export const { version } = createRequire(import.meta.url)('actormesh/package.json') as {
  version: string;
};
