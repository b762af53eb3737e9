import { hash, timingSafeEqual } from 'node:crypto';
import { MeshError } from '../model/errors.js';

/** Who is asking. Every operation of the mesh takes one. */
export interface RequestContext {
  /** Topics, groups and client ids are looked up within it, and nowhere else. */
  readonly tenant: string;
  /** The `Authorization` header, as it came. */
  readonly credential: string | undefined;
  readonly remoteAddress: string | undefined;
}

export type Operation = 'PUBLISH' | 'SUBSCRIBE' | 'ACK' | 'ADMIN';

/** The one check that every operation passes before it touches storage. Traffic is open. */
export class Gate {
  /** Comparing digests takes the same time whatever the length of the guess. */
  readonly #adminDigest: Buffer | undefined;

  constructor(adminToken: string | undefined) {
    this.#adminDigest = adminToken === undefined ? undefined : digestOf(adminToken);
  }

  check({ credential }: RequestContext, operation: Operation): void {
    if (operation !== 'ADMIN') return;
    if (!this.#adminDigest) {
      throw new MeshError('ADMIN_LOCKED', 'admin_locked: start the server with --admin-token');
    }
    const token = /^Bearer +(.+)$/i.exec(credential ?? '')?.[1];
    if (token === undefined || !timingSafeEqual(digestOf(token), this.#adminDigest)) {
      throw new MeshError(
        'UNAUTHORIZED',
        "unauthorized: send the admin token as 'Authorization: Bearer <token>'",
      );
    }
  }
}

function digestOf(token: string): Buffer {
  return hash('sha256', token, 'buffer');
}
