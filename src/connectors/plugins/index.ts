import type { Plugin } from '../index.js';
import { file } from './file/index.js';

/** Importing one loads its schemas, and neither its code nor its driver. */
export const PLUGINS: readonly Plugin[] = [file];
