/** A float as JSON, which has no NaN or infinity, and whose writer would lose the sign of zero. */
export function realOf(value: number): number | string {
  if (Object.is(value, -0)) return '-0';
  return Number.isFinite(value) ? value : String(value);
}
