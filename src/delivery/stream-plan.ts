import { shareOf, sum } from '../lib/collections.js';
import { DELIVERING_SOURCES_MAX, type Source } from './puller.js';

export type SourceView = Readonly<
  Pick<Source, 'open' | 'ready' | 'lastAttemptReady' | 'isResting' | 'pending'>
>;

export type Step<S> =
  | { readonly kind: 'pull'; readonly source: S; readonly window: number }
  | { readonly kind: 'pullAlone' | 'watch' | 'recall'; readonly source: S };

const mayDeliver = ({ pending }: SourceView) => pending !== undefined && pending.window > 0;

/** The most that a source can have open before the consumer hears from it again. */
const claimOf = ({ open, pending }: SourceView) => Math.max(open, pending?.window ?? 0);

/**
 * Divides a connection's window among its sources, so that together they never pass `limit`.
 *
 * Sources that have events share it. When none has, a few idle ones each keep a part, so that a
 * new event is leased in the same write that stores it. Every other source is only watched.
 */
export function planStream<S extends SourceView>(
  sources: readonly S[],
  limit: number,
  quietSources = 0,
): Step<S>[] {
  const awake = sources.filter(({ isResting }) => !isResting);
  let free = limit - sum(sources, claimOf);
  const lastAttempt = awake.find((source) => source.lastAttemptReady);
  if (lastAttempt && limit > 0 && free === limit) {
    return [
      { kind: 'pullAlone', source: lastAttempt },
      ...holdBack(awake.filter((other) => other !== lastAttempt)),
    ];
  }
  // A last attempt goes out alone, so everything else must come back first.
  if (lastAttempt || free < 0) return holdBack(awake);

  const hungry = awake.filter(({ ready }) => ready).slice(0, DELIVERING_SOURCES_MAX);
  const areFew = awake.length + quietSources <= DELIVERING_SOURCES_MAX;
  const favoured = hungry.length === 0 && areFew ? awake : hungry;
  const shares = new Map(
    favoured.map((source, index) => [source, shareOf(limit, favoured.length, index)]),
  );
  const steps: Step<S>[] = [];
  let isAnyStarved = false;
  // Those behind a source that has nothing must not refill, or its turn would never come.
  let isOneWaiting = false;

  for (const source of awake) {
    const share: number = isOneWaiting ? 0 : (shares.get(source) ?? 0);
    const window = Math.min(share, claimOf(source) + free);
    if (source.ready && window < share) isAnyStarved = true;
    if (source.ready && window === 0) isOneWaiting = true;
    if (mayDeliver(source)) {
      const isStalled = source.ready && claimOf(source) === source.open;
      if (isStalled && window > source.open) steps.push({ kind: 'recall', source });
    } else if (window > 0) {
      free -= Math.max(0, window - source.open);
      steps.push({ kind: 'pull', source, window });
    } else if (!source.pending) {
      steps.push({ kind: 'watch', source });
    }
  }

  const hoarders = awake.filter((source) => !source.ready && claimOf(source) > source.open);
  if (isAnyStarved) for (const source of hoarders) steps.push({ kind: 'recall', source });
  return steps;
}

/** Lets no source deliver, but keeps hearing from all. */
export function holdBack<S extends SourceView>(sources: readonly S[]): Step<S>[] {
  return sources.flatMap((source): Step<S>[] => {
    if (mayDeliver(source)) return [{ kind: 'recall', source }];
    return source.pending || source.isResting ? [] : [{ kind: 'watch', source }];
  });
}
