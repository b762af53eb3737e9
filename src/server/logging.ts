import { destination, type Logger, pino } from 'pino';
import type { Settings } from './settings.js';

/** JSON lines on standard error, or lines for people where that is a terminal. */
export async function createLogger({
  logLevel: level,
  logFormat,
}: Settings['runtime']): Promise<Logger> {
  const isPretty = logFormat === 'auto' ? process.stderr.isTTY : logFormat === 'pretty';
  if (!isPretty) return pino({ level }, destination({ fd: 2, sync: true }));
  const { build } = await import('pino-pretty');
  return pino(
    { level },
    build({
      destination: 2,
      sync: true,
      singleLine: true,
      ignore: 'pid,hostname',
      translateTime: 'SYS:HH:MM:ss.l',
    }),
  );
}
