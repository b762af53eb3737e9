/** Node's arguments for a process whose wall clock, on every thread, is so far ahead. */
export function clockAhead(byMs) {
  const source = `const { now } = Date; Date.now = () => now() + ${byMs};`;
  return ['--import', `data:text/javascript,${encodeURIComponent(source)}`];
}
