export { type ErrorCode, MeshError } from './model/errors.js';
export type { ServerOptions } from './server/load-settings.js';
export { createServer, type Server, type ServerParts } from './server/server.js';
export type { Storage } from './storage/ports/index.js';
