export type LogLevel = 'debug' | 'info' | 'warn' | 'error';
export type LogFields = Readonly<Record<string, unknown>>;

/** The part of pino's interface that the mesh uses. Fields are plain data: they cross threads. */
export type Logger = Record<LogLevel, (fields: LogFields, message: string) => void>;

/** An error as a log field. */
export function causeOf(error: unknown): string {
  return error instanceof Error ? (error.stack ?? error.message) : String(error);
}
