import { requestAddress } from '../actors/topics/protocol.js';
import { unlessAborted } from '../model/async.js';
import { MeshError } from '../model/errors.js';
import {
  attributesOf,
  type MeshEvent,
  parseEvent,
  UNLIMITED,
  withAttributes,
} from '../model/event/index.js';
import { checkLabel, checkTopicName } from '../model/names.js';
import type { RequestContext } from '../security/gate.js';
import type { Core } from './core.js';
import { stopping } from './open-requests.js';
import type { Publishing } from './publishing.js';

/** A request stays open this long unless renewed, so one whose caller has gone is soon forgotten. */
const OPEN_MS = 60_000;

type RequestAddress = ReturnType<typeof requestAddress>;

export interface RequestOptions {
  readonly timeoutMs: number;
  readonly signal: AbortSignal;
}

/** A request is an ordinary event whose publisher waits for a reply to its `emcorrelationid`. */
export class Requesting {
  readonly #core: Core;
  readonly #publishing: Publishing;

  constructor(core: Core, publishing: Publishing) {
    this.#core = core;
    this.#publishing = publishing;
  }

  /** Resolves to the JSON text of the first reply. */
  async request(
    context: RequestContext,
    topic: string,
    event: MeshEvent,
    { timeoutMs, signal: caller }: RequestOptions,
  ): Promise<Uint8Array> {
    const { gate, node, clock, openRequests } = this.#core;
    gate.check(context, 'PUBLISH');
    checkTopicName(topic);
    const given = attributesOf(event.json).emcorrelationid;
    // Whoever knows the id can answer, so one that we make must not be guessable.
    const id = given === undefined ? `req-${clock.randomId()}${clock.randomId()}` : String(given);
    checkLabel(id, 'emcorrelationid');
    const request =
      given === undefined
        ? parseEvent(withAttributes(event.json, { emcorrelationid: id }), UNLIMITED)
        : event;

    const address = requestAddress(context.tenant, id);
    const reply = await openRequests.run(caller, async (signal) => {
      await node.ask(address, 'open', Math.min(timeoutMs, OPEN_MS));
      // Counted from here, so that the actor has stopped taking replies when the caller gives up.
      const deadlineMs = clock.now() + timeoutMs;
      await this.#publishing.publish(context, topic, [request], this.#publishing.openSession());
      return this.#awaitReply(address, deadlineMs, signal);
    });
    if (reply === undefined) throw stopping();
    if (reply === null) {
      throw new MeshError('REPLY_TIMEOUT', `request timeout: no reply within ${timeoutMs} ms`);
    }
    return reply;
  }

  async reply(context: RequestContext, correlationId: string, { json }: MeshEvent): Promise<void> {
    this.#core.gate.check(context, 'PUBLISH');
    checkLabel(correlationId, 'correlationId');
    if (await this.#core.node.ask(requestAddress(context.tenant, correlationId), 'reply', json))
      return;
    throw new MeshError(
      'REQUEST_NOT_FOUND',
      'no request is waiting for this correlationId; it has had its reply, or has timed out',
    );
  }

  /** Null after the deadline; undefined if the signal aborts. */
  async #awaitReply(address: RequestAddress, deadlineMs: number, signal: AbortSignal) {
    const { node, clock } = this.#core;
    for (;;) {
      const leftMs = Math.max(0, deadlineMs - clock.now());
      const waitMs = Math.min(leftMs, OPEN_MS / 2);
      if (leftMs > waitMs) await node.ask(address, 'open', Math.min(leftMs, OPEN_MS));
      const reply = await unlessAborted(node.ask(address, 'await', waitMs, waitMs), signal);
      if (reply !== null || leftMs === waitMs) return reply;
    }
  }
}
