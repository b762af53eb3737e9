export { type ErrorCode, MeshError } from './model/errors.js';
export type { ServerOptions } from './server/load-settings.js';
export { createServer, type Server, type ServerDependencies } from './server/server.js';
export type { OpenBroker } from './server/broker.js';
export type { BrokerTopic } from './model/topic.js';
export type * from './storage/ports/back-end.js';
export { checkClaim, checkHeld } from './storage/ports/fencing.js';
export { checkVersion, defineFormat, type Format } from './storage/ports/format.js';
export type * from './storage/ports/broker.js';
export type * from './storage/ports/event-log.js';
export type { Storage } from './storage/ports/index.js';
export type * from './storage/ports/mailbox.js';
export type * from './storage/ports/meta-store.js';
export type * from './storage/ports/state-store.js';
export type { AuditRecord, AuditSink } from './security/gate/audit.js';
export type {
  Access,
  Authenticated,
  Charge,
  GateFilter,
  Presented,
  RequestContext,
} from './security/gate/context.js';
export type { QuotaManager, QuotaDecision } from './security/gate/quotas.js';
