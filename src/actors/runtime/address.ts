import assert from 'node:assert/strict';
import { crc32 } from 'node:zlib';
import type { ShardProtocol } from './change-log.js';

/** Part of the stored format: the wake index and the owners are kept by shard. */
export const SHARDS = 256;

/** An actor's messages: for each name, what it is sent and what it answers. All plain data. */
export type Protocol<P> = { [Name in keyof P]: (message: never) => unknown };

export type MessageOf<P extends Protocol<P>, Name extends keyof P> = Parameters<P[Name]>[0];
export type AnswerOf<P extends Protocol<P>, Name extends keyof P> = ReturnType<P[Name]>;

declare const protocol: unique symbol;

/** `kind/tenant/id`. It is only a string, but its type says which messages the actor takes. */
export type Address<P> = string & { readonly [protocol]: P };

export function addressOf<P>(kind: string, tenant: string, id: string): Address<P> {
  return `${kind}/${encodeURIComponent(tenant)}/${id}` as Address<P>;
}

export function parseAddress(address: string): { kind: string; tenant: string; id: string } {
  const [kind, tenant, ...id] = address.split('/');
  assert(kind !== undefined && tenant !== undefined, `not an address: ${address}`);
  return { kind, tenant: decodeURIComponent(tenant), id: id.join('/') };
}

const SHARD_PREFIX = '~shard/';

export function shardAddress(shard: number): Address<ShardProtocol> {
  return `${SHARD_PREFIX}${shard}` as Address<ShardProtocol>;
}

export function isShardAddress(address: string): boolean {
  return address.startsWith(SHARD_PREFIX);
}

/** `shards` must divide SHARDS. */
export function shardOf(address: string, shards = SHARDS): number {
  const hash = isShardAddress(address)
    ? Number(address.slice(SHARD_PREFIX.length))
    : crc32(address);
  return hash % shards;
}

/**
 * Sends a message to an actor, wherever it is, and resolves to its answer. After a transient
 * error the message may or may not have taken effect. `waitMs` is how long the actor may hold the
 * answer back on purpose, on top of the usual time-out.
 */
export type Ask = <P extends Protocol<P>, Name extends keyof P & string>(
  address: Address<P>,
  name: Name,
  message: MessageOf<P, Name>,
  waitMs?: number,
) => Promise<AnswerOf<P, Name>>;

/** `Ask` with its types erased, as the runtime passes it along. */
export type Send = (
  address: string,
  name: string,
  message: unknown,
  waitMs?: number,
) => Promise<unknown>;
