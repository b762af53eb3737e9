import type { FastifyReply } from 'fastify';
import type { Gap, TailEvent, TailSink } from '../../mesh/index.js';
import { concat, type Piece } from '../json.js';
import { EventStream } from './sse.js';

/** How soon a browser reconnects. */
const RETRY_MS = 1000;

const wireForms = new WeakMap<readonly TailEvent[], Buffer>();

/** A tail as server-sent events. Until its first write, a failure can still be an HTTP error. */
export class TailWriter implements TailSink {
  readonly #reply: FastifyReply;
  #stream: EventStream | undefined;

  constructor(reply: FastifyReply) {
    this.#reply = reply;
  }

  get hasBegun(): boolean {
    return this.#stream !== undefined;
  }

  mark(bookmark: string): void {
    this.#write([`id: ${bookmark}\n\n`]);
  }

  events(events: readonly TailEvent[]): void {
    const bytes = wireForms.get(events) ?? concat(events.flatMap(messageOf));
    wireForms.set(events, bytes);
    this.#write([bytes]);
  }

  gap(gap: Gap, bookmark: string): void {
    this.#write([`event: gap\nid: ${bookmark}\ndata: ${JSON.stringify(gap)}\n\n`]);
  }

  async drained(): Promise<void> {
    await this.#stream?.drained();
  }

  end(): void {
    this.#stream?.end();
  }

  #write(pieces: readonly Piece[]): void {
    if (!this.#stream) {
      this.#stream = new EventStream(this.#reply);
      this.#stream.write([`retry: ${RETRY_MS}\n`]);
    }
    this.#stream.write(pieces);
  }
}

function messageOf({ bookmark, json }: TailEvent): Piece[] {
  return [`id: ${bookmark}\ndata: `, json, '\n\n'];
}
