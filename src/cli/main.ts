#!/usr/bin/env node
import { messageOf } from '../lib/errors.js';
import { createProgram } from './program.js';
import { notice } from './terminal.js';

try {
  await createProgram().parseAsync();
} catch (error) {
  notice(messageOf(error));
  process.exitCode = 1;
}
