import type { AckOutcome } from '../../actors/topics/protocol.js';
import type { DelayReceipt } from '../../actors/topics/schedule/protocol.js';
import { sum } from '../../lib/collections.js';
import { codeOf, hasCode, MeshError } from '../../model/errors.js';
import type { MeshEvent } from '../../model/event/index.js';
import type { Schedule } from '../../model/schedule.js';
import { tracePublish } from '../../observability/spans.js';
import { needsRounds, type PublishReceipt } from '../../publishing/appends.js';
import type { Destination, LocalReceipt } from '../../publishing/destinations.js';
import type { Reservation } from '../../publishing/reservation.js';
import type { PublishSession } from '../../publishing/session.js';
import type { Access, RequestContext } from '../../security/gate/index.js';
import type { OperationDependencies } from '../dependencies.js';

/** A publish as it has come in. */
export interface UnparsedEvents {
  readonly bodyBytes: number;
  /** Called only if the publish is admitted. A batch should parse each event as it is asked for. */
  parse(): Iterable<MeshEvent>;
}

type Receipt = PublishReceipt | LocalReceipt | DelayReceipt | Schedule | AckOutcome | undefined;
export type GivenEvents = UnparsedEvents | readonly MeshEvent[];

export interface PublishOptions {
  /** For protocols whose ids are not unique: stores even what looks like a retry. */
  readonly keepRepeats?: boolean;
  /** Of a request that has been admitted already. The caller releases it. */
  readonly reservation?: Reservation;
}

interface Publish<Result> {
  readonly topic: string;
  readonly given: GivenEvents;
  readonly session: PublishSession;
  readonly options: PublishOptions | undefined;
  /** What the gate is asked. Without it, the publish has passed the gate already. */
  readonly action: 'publish' | 'publish lite' | 'follow-up' | undefined;
  /** For the audit: the name of the schedule. */
  readonly target?: string;
  readonly destination: Destination<Result>;
}

const textBytesOf = ({ json }: MeshEvent) => json.length;
const bytesOf = (given: GivenEvents) =>
  'parse' in given ? given.bodyBytes : sum(given, textBytesOf);

/** The way of every publish. It waits for nothing before the commit, unless a step must. */
export async function runPublish<Result extends Receipt>(
  deps: OperationDependencies,
  context: RequestContext,
  { topic, given, session, options, action, target, destination }: Publish<Result>,
): Promise<Result> {
  const { admission, gate, meter, clock, tracer } = deps;
  const { tenant } = context;
  const startMs = clock.now();
  const turn = session.begin();
  let count = 'parse' in given ? 0 : given.length;
  let own: Reservation | undefined;
  let endSpans: ((error?: string) => void) | undefined;
  let releaseCharges: (() => void) | undefined;
  try {
    // Before its turn, since a publish takes memory while it waits too.
    const reservation =
      options?.reservation ?? (own = admission.admit(tenant, topic, bytesOf(given)));
    if (turn.waiting) await turn.waiting;
    turn.refuseAfterFailure();

    const parsing = 'parse' in given ? reservation.collect(given.parse(), textBytesOf) : given;
    const parsed = parsing instanceof Promise ? await parsing : parsing;
    const traced = tracePublish(tracer, context, topic, parsed);
    const { events } = traced;
    count = events.length;
    endSpans = traced.endSpans;

    const checking =
      action && gate.check(context, accessTo(deps, tenant, topic, parsed, action, target));
    releaseCharges = checking instanceof Promise ? await checking : checking;
    const measuring = deps.checkDisk();
    if (measuring) await measuring;

    const keepRepeats = options?.keepRepeats;
    const finding = destination(deps, { tenant, topic, events, session, keepRepeats });
    const store = finding instanceof Promise ? await finding : finding;
    turn.refuseAfterFailure();
    const storing = store(turn);
    if (!needsRounds(events)) turn.pass();
    const receipt = await storing;

    countPublish(deps, tenant, topic, count, receipt);
    meter.time('publish_duration', { tenant }, clock.now() - startMs);
    endSpans?.();
    turn.end();
    return receipt;
  } catch (cause) {
    turn.endInFailure();
    const error = hasCode(cause, 'STORAGE_FULL')
      ? new MeshError('DISK_FULL', cause.message)
      : cause;
    const code = codeOf(error);
    if (count > 0) meter.count('refused_events', { tenant, code }, count);
    endSpans?.(code);
    return await deps.fullDisk.rethrow(context, error);
  } finally {
    releaseCharges?.();
    own?.release();
  }
}

export function accessTo(
  deps: OperationDependencies,
  tenant: string,
  topic: string,
  events: readonly MeshEvent[],
  action: string,
  target?: string,
): Access {
  const { backlogs } = deps;
  const charges = () => [
    ...(action === 'publish' ? backlogs.chargesFor(tenant, topic, events.length) : []),
    ...(action === 'follow-up' ? backlogs.chargesForFollowUps(tenant, topic, events.length) : []),
    { resource: 'THROUGHPUT', amount: events.length } as const,
  ];
  const shown = action === 'follow-up' ? 'publish' : action;
  return { operation: 'PUBLISH', action: shown, topic, target, events, charges };
}

/** For events that would be stored now and take effect later. */
export function refuseIfIntercepted(
  deps: OperationDependencies,
  context: RequestContext,
  topic: string,
  what: string,
): void {
  if (!deps.interceptPublish(context, topic)) return;
  throw new MeshError(
    'INVALID_REQUEST',
    `the mesh acts on what is published under this name at once, so it cannot be ${what}`,
  );
}

function countPublish(
  deps: OperationDependencies,
  tenant: string,
  topic: string,
  events: number,
  receipt: Receipt,
): void {
  const { backlogs, meter } = deps;
  if (receipt && 'timing' in receipt) return;
  if (receipt && 'isPublished' in receipt) {
    if (!receipt.isPublished) return;
    meter.count('follow_up_events', { tenant, topic }, events);
  }
  const duplicates = receipt && 'duplicates' in receipt ? receipt.duplicates.length : 0;
  if (receipt && 'deliverAtMs' in receipt)
    meter.count('delayed_events', { tenant, topic }, events - duplicates);
  else backlogs.add(tenant, topic, events);
  meter.count('published_events', { tenant, topic }, events);
  if (duplicates > 0) meter.count('duplicate_events', { tenant, topic }, duplicates);
}
