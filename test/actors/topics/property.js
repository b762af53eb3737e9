import fc from 'fast-check';

const SEEDED = { seed: 20_261_225, includeErrorInReport: true };

/** A test that `check` holds for seeded samples of the arbitraries. */
export function property(t, name, arbitraries, check, numRuns = 300) {
  void t.test(name, (t) => {
    const holds = fc.property(...arbitraries, (...values) => void check(...values));
    t.doesNotThrow(() => fc.assert(holds, { ...SEEDED, numRuns }));
    t.end();
  });
}

export function asyncProperty(t, name, arbitraries, check, numRuns) {
  void t.test(name, (t) =>
    t.resolves(
      fc.assert(fc.asyncProperty(...arbitraries, check), {
        ...SEEDED,
        numRuns,
        endOnFailure: !process.env.SHRINK,
      }),
    ),
  );
}
