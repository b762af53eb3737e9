import type { Plugin } from '../index.js';
import { canal } from './canal/index.js';
import { file } from './file/index.js';
import { jdbc } from './jdbc/index.js';
import { mongodb } from './mongodb/index.js';

/** Importing one loads its schemas, and neither its code nor its driver. */
export const PLUGINS: readonly Plugin[] = [file, jdbc, canal, mongodb];
