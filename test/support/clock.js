/** Node's arguments for a process that starts with its wall clock so far ahead. */
export function clockAhead(byMs) {
  const source = `const { now } = Date;
    Date.now = () => now() + ${byMs};
    Object.defineProperty(performance, 'timeOrigin', { value: performance.timeOrigin + ${byMs} });`;
  return ['--import', `data:text/javascript,${encodeURIComponent(source)}`];
}
