import { hash } from 'node:crypto';
import { subscriptionAddress } from '../actors/topics/protocol.js';
import { checkLabel, checkTopicPattern, isWildcard } from '../model/names.js';
import type { Mode, SubscriptionOptions } from '../model/subscription.js';
import type { Position } from '../model/topic.js';
import type { RequestContext } from '../security/gate.js';
import { type Core, useTopic } from './core.js';
import { checkOptions } from './subscription-options.js';

export interface SubscribeRequest {
  readonly clientId: string;
  readonly topic: string;
  readonly mode?: Mode;
  readonly group?: string;
  readonly from?: Position;
  readonly update?: boolean;
  readonly options: Partial<SubscriptionOptions>;
}

export class Subscribing {
  readonly #core: Core;

  constructor(core: Core) {
    this.#core = core;
  }

  /** Resolves to the subscription's id, once it and its start offsets are on disk. */
  async subscribe(context: RequestContext, request: SubscribeRequest): Promise<string> {
    const { tenant } = context;
    const { clientId, topic, mode = 'LOAD_BALANCE', update = false } = request;
    this.#core.gate.check(context, 'SUBSCRIBE');
    checkLabel(clientId, 'clientId');
    checkTopicPattern(topic);
    const options = checkOptions(this.#core, request.options);

    const isGroup = mode === 'LOAD_BALANCE';
    // EventMesh's clients always name a mode and expect to share. Others share only on purpose.
    const group = request.group ?? (request.mode ? 'default' : clientId);
    checkLabel(group, 'group');
    const name = isGroup ? group : clientId;
    const from = request.from ?? (isGroup ? 'earliest' : 'latest');

    if (!isWildcard(topic)) await useTopic(this.#core, tenant, topic);
    const id = subscriptionIdOf([tenant, topic, isGroup ? 'group' : 'client', name]);
    const subscribe = { clientId, topic, mode, name, from, options, update };
    await this.#core.node.ask(subscriptionAddress(tenant, id), 'subscribe', subscribe);
    return id;
  }

  /** Takes a client off its subscriptions to one topic, or to all. Resolves to whether it had any. */
  async unsubscribe(context: RequestContext, clientId: string, topic?: string): Promise<boolean> {
    const { gate, catalog, node } = this.#core;
    gate.check(context, 'SUBSCRIBE');
    checkLabel(clientId, 'clientId');
    await catalog.fresh();
    const left = catalog
      .subscriptionsOf(context.tenant, clientId)
      .filter((subscription) => topic === undefined || subscription.topic === topic)
      .map(({ tenant, id }) => node.ask(subscriptionAddress(tenant, id), 'leave', clientId));
    return (await Promise.all(left)).includes(true);
  }
}

/** Derived from what it is, so that all who subscribe to the same thing reach the same actor. */
function subscriptionIdOf(identity: readonly string[]): string {
  const hex = hash('sha256', JSON.stringify(identity));
  // A UUID of version 8, since EventMesh's ids are UUIDs.
  return hex.replace(/^(.{8})(.{4})(.{3})(.{3})(.{12}).*/, '$1-$2-8$3-8$4-$5');
}
