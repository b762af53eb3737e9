import type { Clock } from '../lib/clock.js';
import { groupBy } from '../lib/collections.js';
import type { Logger } from '../lib/logger.js';
import { Throttle } from '../lib/throttle.js';
import { MeshError } from '../model/errors.js';
import type { Limits } from '../model/limits.js';
import type { Meter } from '../observability/meter.js';
import { MemoryShares, type Share } from './memory-shares.js';
import { estimateOf, Reservation, type ReservationPool } from './reservation.js';
import { SliceScheduler } from './scheduler.js';

/** An upload is slow once it has been silent this long, or is this far behind 1 MiB a second. */
const UPLOAD_GRACE_MS = 1000;
const UPLOAD_BYTES_PER_MS = 1024;
/** The events made from a real request in another format are at most thrice as large as it is. */
const GROWTH_MAX = 4;
/** A refused request's topic has not been checked. */
const LOGGED_NAME_LENGTH_MAX = 256;

interface AdmissionDependencies {
  readonly clock: Clock;
  readonly limits: Limits;
  readonly meter: Meter;
  readonly logger: Logger;
}

/** The body of an admitted request, while it arrives. */
export interface Upload {
  progress(bytes: number): void;
  end(): void;
}

interface UploadState {
  readonly share: Share;
  readonly refuse: (failure: MeshError) => void;
  readonly beganAtMs: number;
  heardAtMs: number;
  bytes: number;
}

/** Admits or refuses each request once, by the size of its body, before that is parsed. */
export class Admission {
  readonly #deps: AdmissionDependencies;
  readonly #pool: ReservationPool;
  readonly #uploads = new Set<UploadState>();
  readonly #warnings = new Throttle();

  constructor(deps: AdmissionDependencies) {
    this.#deps = deps;
    this.#pool = {
      memory: new MemoryShares(deps.limits.pendingPublishBytes),
      scheduler: new SliceScheduler(deps.clock),
      textBytesMax: GROWTH_MAX * deps.limits.bodyBytes,
      waiting: new Map(),
      overdrawn: undefined,
    };
  }

  get bytes(): number {
    return this.#pool.memory.bytes;
  }

  /** Throws OVERLOADED. `target` is the topic, or what else sets this request apart from others. */
  admit(tenant: string, target: string, bodyBytes: number): Reservation {
    const { memory } = this.#pool;
    const bytes = estimateOf(bodyBytes);
    for (;;) {
      const share = memory.shareOf(tenant, target, bodyBytes);
      if (memory.fits(share, bytes)) return new Reservation(this.#pool, share, bodyBytes, bytes);
      if (memory.isAlone(share)) {
        // Any legal size gets in, whatever the limit, and still leaves room for the other sizes.
        const counted = Math.min(bytes, Math.ceil(this.#deps.limits.pendingPublishBytes / 4));
        return new Reservation(this.#pool, share, bodyBytes, counted);
      }
      memory.forgetIfEmpty(share);
      if (!this.#evictSlowUpload(share)) break;
    }
    this.noteRefusal('pendingPublishBytes', tenant, target);
    throw new MeshError('OVERLOADED', 'too many events are waiting to be stored; slow down');
  }

  /** `refuse` is called if the body is slow and its room is needed. It must release the reservation. */
  watchUpload({ share }: Reservation, refuse: UploadState['refuse']): Upload {
    const { clock } = this.#deps;
    const upload = { share, refuse, beganAtMs: clock.now(), heardAtMs: clock.now(), bytes: 0 };
    this.#uploads.add(upload);
    return {
      progress(bytes) {
        upload.bytes += bytes;
        upload.heardAtMs = clock.now();
      },
      end: () => void this.#uploads.delete(upload),
    };
  }

  noteRefusal(limit: 'pendingPublishBytes' | 'arrivingBytes', tenant = '', target = ''): void {
    const { clock, meter, logger } = this.#deps;
    meter.count('overload_refusals', { tenant, limit });
    if (!this.#warnings.allows(clock.now(), limit)) return;
    logger.warn(
      { tenant, target: target.slice(0, LOGGED_NAME_LENGTH_MAX) },
      `at runtime.limits.${limit}; refusing requests`,
    );
  }

  /**
   * Only for a share that holds no more than the upload's, or one topic's flood would end all others.
   * Of a share's uploads that are not silent, only the one that has sent least may go. Otherwise slow
   * senders that try again would keep ending each other's uploads, and none would finish.
   */
  #evictSlowUpload(needy: Share): boolean {
    const lateMs = this.#deps.clock.now() - UPLOAD_GRACE_MS;
    const isSilent = ({ heardAtMs }: UploadState) => heardAtMs <= lateMs;
    const isBehind = ({ beganAtMs, bytes }: UploadState) =>
      beganAtMs + bytes / UPLOAD_BYTES_PER_MS <= lateMs;
    const candidates = [...this.#uploads].filter(({ share }) => share.bytes >= needy.bytes);
    const leastOfEach = [...groupBy(candidates, ({ share }) => share).values()].map((uploads) =>
      uploads.reduce((least, each) => (each.bytes <= least.bytes ? each : least)),
    );
    const upload = candidates.find(isSilent) ?? leastOfEach.find(isBehind);
    if (!upload) return false;
    const { share, refuse } = upload;
    this.#uploads.delete(upload);
    this.noteRefusal('pendingPublishBytes', share.tenant.name, share.name);
    refuse(new MeshError('OVERLOADED', 'the body arrived too slowly for a busy node; try again'));
    return true;
  }
}
