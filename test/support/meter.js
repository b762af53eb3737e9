/** For a node whose counts nobody looks at. */
export const NO_METER = { count() {}, time() {}, span() {} };
