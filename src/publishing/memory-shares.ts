import { entryOf } from '../lib/collections.js';

/**
 * Bodies up to each of these sizes have shares of their own, so that larger ones never crowd them
 * out. The clients' and the command's batches are within the second.
 */
const SIZE_CLASSES = [64 * 1024, 1024 * 1024, Infinity];
/** How much of what a tenant holds must stay free. So one tenant gets at most four fifths. */
const TENANT_WEIGHT = 1 / 4;

interface TenantShare {
  readonly name: string;
  /** Those of all tenants, in this size class. */
  readonly siblings: Map<string, TenantShare>;
  readonly shares: Map<string, Share>;
  bytes: number;
}

/** What the bodies of one size class, for one topic of one tenant, hold. */
export interface Share {
  readonly name: string;
  readonly tenant: TenantShare;
  bytes: number;
}

/**
 * Divides memory by dynamic thresholds, as a switch divides its buffer: a share may grow only while
 * as much as it holds stays free. So a busy topic gets nearly half, many get less each, and there
 * is room left for one that holds little.
 */
export class MemoryShares {
  bytes = 0;
  readonly #maxBytes: number;
  readonly #classes = SIZE_CLASSES.map(() => new Map<string, TenantShare>());

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  shareOf(tenantName: string, name: string, bodyBytes: number): Share {
    const sizeClass = SIZE_CLASSES.findIndex((max) => bodyBytes <= max);
    const siblings = this.#classes[sizeClass] as Map<string, TenantShare>;
    const tenant = entryOf(siblings, tenantName, () => ({
      name: tenantName,
      siblings,
      shares: new Map(),
      bytes: 0,
    }));
    return entryOf(tenant.shares, name, () => ({ name, tenant, bytes: 0 }));
  }

  /** Whether the share has room for a new request. */
  fits(share: Share, bytes: number): boolean {
    return this.#maxBytes - this.bytes - bytes >= headroomFor(share, bytes);
  }

  /** What is admitted may take half the headroom, so that new requests do not hold it up. */
  mayGrow(share: Share): boolean {
    return this.#maxBytes - this.bytes >= headroomFor(share, 0) / 2;
  }

  /** Whether the node holds nothing of the share's size class. */
  isAlone({ tenant }: Share): boolean {
    return tenant.bytes === 0 && tenant.siblings.size === 1;
  }

  add(share: Share, bytes: number): void {
    this.bytes += bytes;
    share.tenant.bytes += bytes;
    share.bytes += bytes;
    this.forgetIfEmpty(share);
  }

  forgetIfEmpty({ name, tenant, bytes }: Share): void {
    if (bytes === 0) tenant.shares.delete(name);
    if (tenant.bytes === 0) tenant.siblings.delete(tenant.name);
  }
}

function headroomFor(share: Share, bytes: number): number {
  return share.bytes + bytes + (share.tenant.bytes + bytes) * TENANT_WEIGHT;
}
