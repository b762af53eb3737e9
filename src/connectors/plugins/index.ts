import type { Plugin } from '../index.js';
import { canal } from './canal/index.js';
import { chatgpt } from './chatgpt/index.js';
import { file } from './file/index.js';
import { http } from './http/index.js';
import { jdbc } from './jdbc/index.js';
import { mcp } from './mcp/index.js';
import { mongodb } from './mongodb/index.js';
import { prometheus } from './prometheus/index.js';
import { slack } from './slack/index.js';

/** Importing one loads its schemas, and neither its code nor its driver. */
export const PLUGINS: readonly Plugin[] = [
  file,
  jdbc,
  canal,
  mongodb,
  http,
  prometheus,
  mcp,
  chatgpt,
  slack,
];
