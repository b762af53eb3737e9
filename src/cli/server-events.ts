/** One server-sent event. */
export type Message = Partial<Record<'event' | 'id' | 'data', string>>;

/** The messages that each piece of text completes. The server ends lines with a line feed only. */
export async function* parseMessages(texts: AsyncIterable<string>): AsyncGenerator<Message[]> {
  let rest = '';
  for await (const text of texts) {
    const blocks = (rest + text).split('\n\n');
    rest = blocks.pop() ?? '';
    yield blocks.map((block) => Object.fromEntries(block.split('\n').map(parseField)));
  }
}

function parseField(line: string): [name: string, value: string] {
  const colon = line.indexOf(': ');
  return [line.slice(0, colon), line.slice(colon + 2)];
}
