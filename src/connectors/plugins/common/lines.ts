// How the file and s3 sources find lines in bytes.

const LINE_FEED = 0x0a;
const CARRIAGE_RETURN = 0x0d;

/** The length of the bytes up to their last line end, of whichever kind. */
export function wholeLinesIn(bytes: Buffer): number {
  return Math.max(bytes.lastIndexOf(LINE_FEED), bytes.lastIndexOf(CARRIAGE_RETURN)) + 1;
}

/** The length of the bytes up to the first line that starts with a NUL. */
export function beforeNulLine(bytes: Buffer): number {
  for (let at = bytes.indexOf(0); at >= 0; at = bytes.indexOf(0, at + 1))
    if (bytes[at - 1] === LINE_FEED || bytes[at - 1] === CARRIAGE_RETURN) return at;
  return bytes.length;
}

/** Where each line starts and ends. A CR and an LF end one each, so between the two is an empty one. */
export function* linesOf(bytes: Buffer): Generator<[start: number, end: number]> {
  const next = (byte: number, from: number) => {
    const at = bytes.indexOf(byte, from);
    return at < 0 ? bytes.length : at;
  };
  let [feed, carriageReturn] = [-1, -1];
  for (let start = 0; start < bytes.length;) {
    if (feed < start) feed = next(LINE_FEED, start);
    if (carriageReturn < start) carriageReturn = next(CARRIAGE_RETURN, start);
    const end = Math.min(feed, carriageReturn);
    if (end > start) yield [start, end];
    start = end + 1;
  }
}

/** The length of the byte-order mark. Throws for the marks and the zeros of UTF-16. */
export function byteOrderMarkIn(head: Buffer): number {
  const start = head.toString('hex', 0, 4);
  if (/^(?:fffe|feff|(?!00)..00..00|00(?!00)..00)/.test(start))
    throw new Error('the file is UTF-16; save it as UTF-8');
  if (start === '504b0304')
    throw new Error('the file is a workbook or an archive; save it as CSV or text');
  return start.startsWith('efbbbf') ? 3 : 0;
}
