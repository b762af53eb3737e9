import type { Clock } from '../../lib/clock.js';
import type { Logger } from '../../lib/logger.js';
import type { GateRules } from '../../model/gate-rules.js';
import type { Meter } from '../../observability/meter.js';
import type { AgentOwners } from './acl.js';
import type { AuditSink } from './audit.js';
import type { GateFilter } from './context.js';
import type { SignatureSettings } from './event-signature.js';
import type { VerifyJwt } from './jwt.js';
import type { OperatorTokens } from './keyring.js';
import type { QuotaManager } from './quotas.js';
import type { Bucket, Usage } from './usage.js';

/** What a node's own settings say about the gate. */
export interface GateSettings extends GateRules, OperatorTokens {
  /** With no credentials configured, only the operators get in. */
  readonly staysClosed?: boolean;
  readonly verifyJwt?: VerifyJwt;
  readonly signature?: SignatureSettings;
}

/** What all nodes share, as this one has it in memory. */
export interface SharedPolicy {
  /** Each of its parts replaces that of the settings. */
  readonly rules: GateRules;
  ownerOf(tenant: string, clientId: string): string | undefined;
  rateLimitOf(tenant: string, topic: string): (Bucket & { key: string }) | undefined;
  ticketKey(): Promise<Uint8Array>;
}

export interface GateDependencies {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly meter: Meter;
  readonly usage: Usage;
  readonly shared: SharedPolicy;
  readonly owners: AgentOwners;
  readonly filters?: readonly GateFilter[];
  readonly quotas?: QuotaManager;
  readonly audit?: AuditSink;
}
