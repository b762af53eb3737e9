import { isUtf8 } from 'node:buffer';
import { StringDecoder } from 'node:string_decoder';
import { isDeepStrictEqual } from 'node:util';
import {
  type CallToolResult,
  type ReadBuffer,
  STDIO_DEFAULT_MAX_BUFFER_SIZE,
} from '@modelcontextprotocol/client';
import type { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { isSafeNumber, parse } from 'lossless-json';
import { messageOf } from '../../../lib/errors.js';
import { parseExactly, toJson } from '../../../lib/json/numbers.js';
import { rewritingLines, withBody } from '../../../lib/response-body.js';
import { contentOf, Json, Refused, type SinkEntry } from '../../index.js';

/** The client writes only doubles. A number that one would round goes as a string of its digits. */
const readNumber = (text: string) => (isSafeNumber(text) ? Number(text) : text);

/** Where `withExactResults` leaves the JSON text of a structured result. */
const EXACT_RESULT = 'actormesh/structuredContent';

export function argumentsOf(entry: SinkEntry): Record<string, unknown> {
  const body = entry.body();
  if (body.length === 0) return {};
  const text = body.toString();
  if (!isUtf8(body) || !text.trimStart().startsWith('{'))
    throw new Refused("the data must be a JSON object, with the tool's arguments");
  try {
    return parse(text, null, readNumber) as Record<string, unknown>;
  } catch (cause) {
    throw new Refused(`the data cannot be read: ${messageOf(cause)}`, { cause });
  }
}

/** The client would round the numbers of a structured result, so that gets a copy as text. */
export async function withExactResults(response: Response): Promise<Response> {
  const type = response.ok && response.body ? response.headers.get('content-type') : null;
  if (type?.startsWith('text/event-stream'))
    return rewritingLines(response, (lines) =>
      lines.replace(/(?<=^|\n)data:([^\r\n]*)/g, (_, json: string) => `data:${withCopy(json)}`),
    );
  if (!type?.startsWith('application/json')) return response;
  return withBody(response, withCopy(await response.text()));
}

/**
 * The same for a command's output. The transport has no hook for that, and a subclass would lose
 * the client's probe of the protocol's version, so this wraps the transport's own buffer.
 */
export function keepExactResults(transport: StdioClientTransport): void {
  const buffer = (transport as unknown as { _readBuffer: ReadBuffer })._readBuffer;
  const append = buffer.append.bind(buffer);
  const decoder = new StringDecoder();
  let partial = '';
  buffer.append = (chunk: Buffer) => {
    const [first = '', ...others] = decoder.write(chunk).split('\n');
    const lines = [partial + first, ...others];
    partial = lines.pop() ?? '';
    for (const line of lines) append(Buffer.from(`${withCopy(line)}\n`));
    if (partial.length > STDIO_DEFAULT_MAX_BUFFER_SIZE)
      throw new Error('the command has written a line of more than 10 MiB');
  };
}

function withCopy(json: string): string {
  if (!json.includes('"structuredContent"')) return json;
  try {
    const message = parseExactly(json) as { result?: Partial<CallToolResult> };
    const { result } = message;
    if (result?.structuredContent === undefined) return json;
    result._meta = { ...result._meta, [EXACT_RESULT]: toJson(result.structuredContent) };
    return toJson(message);
  } catch {
    // The client says what is wrong with it.
    return json;
  }
}

/** The structured result if there is one, else the text if that is all, else the list of blocks. */
export function dataOf(result: CallToolResult): Json | string {
  const { content, structuredContent } = result;
  const text = textOf(result);
  if (structuredContent === undefined)
    return content.every(({ type }) => type === 'text') ? text : new Json(JSON.stringify(content));
  const exact = result._meta?.[EXACT_RESULT];
  if (typeof exact === 'string') return new Json(exact);
  // A tool should repeat it as text, and there the client has rounded no number.
  const { data } = contentOf(Buffer.from(text));
  const isRepeated = data instanceof Json && isDeepStrictEqual(data.value, structuredContent);
  return isRepeated ? data : new Json(JSON.stringify(structuredContent));
}

export function textOf({ content }: CallToolResult): string {
  return content.flatMap((block) => (block.type === 'text' ? [block.text] : [])).join('\n');
}
