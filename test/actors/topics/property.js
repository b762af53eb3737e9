import fc from 'fast-check';

/** A test that `check` holds for seeded samples of the arbitraries. */
export function property(t, name, arbitraries, check, numRuns = 300) {
  void t.test(name, (t) => {
    const holds = fc.property(...arbitraries, (...values) => void check(...values));
    t.doesNotThrow(() =>
      fc.assert(holds, { seed: 20_261_225, numRuns, includeErrorInReport: true }),
    );
    t.end();
  });
}
