import { createHash } from 'node:crypto';
import { once } from 'node:events';
import type { Cluster, Redis } from 'ioredis';
import { within } from '../clock.ts';

/** A `Redis` or a `Cluster`. Described by shape, so that your version of ioredis need not be ours. */
export interface IoredisClient {
  status: string;
  pipeline(): unknown;
}

export type RedisClient = Redis | Cluster;

export function ioredisClient(given: IoredisClient): RedisClient {
  const { status, pipeline } = Object(given);
  if (typeof status !== 'string' || !pipeline)
    throw new TypeError('Pass an ioredis Redis or Cluster that is backed by a real server');
  return given as RedisClient;
}

export type ScriptArgument = string | number;

const CONNECT_TIMEOUT_MS = 2000;
export const REPLY_TIMEOUT_MS = 2000;

/** A Lua script. It is sent by its hash, and again in full when the server does not know that. */
export class Script<Reply> {
  readonly #lua: string;
  readonly #hash: string;

  constructor(lua: string) {
    this.#lua = lua;
    this.#hash = createHash('sha1').update(lua).digest('hex');
  }

  run(redis: RedisClient, keys: string[], args: ScriptArgument[]): Promise<Reply> {
    const send = (command: string, script: string): Promise<Reply> =>
      within(REPLY_TIMEOUT_MS, sendNow(redis, command, [script, keys.length, keys, args]));
    return send('evalsha', this.#hash).catch((error: Error) =>
      error.message.startsWith('NOSCRIPT') ? send('eval', this.#lua) : Promise.reject(error),
    );
  }
}

/** A client that pipelines by itself would hold the command back, and in a cluster may send it to the wrong node. */
export function sendNow<Reply>(redis: RedisClient, command: string, args: unknown[]): Promise<Reply> {
  if (!redis.options.enableAutoPipelining)
    return redis.call(command, ...(args as string[])) as Promise<Reply>;
  const replies = redis.pipeline([[command, ...args]]).exec() as Promise<[[Error | null, Reply]]>;
  return replies.then(([[error, reply]]) => (error ? Promise.reject(error) : reply));
}

/** A cluster may still redirect a command, and a client that pipelines by itself sends it later. */
export const hasSentEverything = (redis: RedisClient): boolean =>
  'stream' in redis &&
  redis.status === 'ready' &&
  !redis.options.enableAutoPipelining &&
  redis.stream.writableLength === 0;

/** The word with which Redis turned a script away before its first write, if it did. */
export const refusalOf = (error: unknown): string | undefined =>
  (error as Error).message?.match(/^(READONLY|OOM|NOREPLICAS|LOADING|MISCONF|MASTERDOWN|CLUSTERDOWN)\b/)?.[1];

const connecting = new WeakMap<RedisClient, Promise<void>>();

/** Waits for a usable connection, so that a command is never left in the offline queue to run later. */
export function connected(redis: RedisClient): Promise<void> | undefined {
  if (redis.status === 'ready') return undefined;
  const attempt = connecting.get(redis) ?? untilReady(redis).finally(() => connecting.delete(redis));
  connecting.set(redis, attempt);
  return attempt;
}

async function untilReady(redis: RedisClient): Promise<void> {
  if (redis.status === 'end') throw new Error('The Redis client is closed');
  const listening = new AbortController();
  const ready = once(redis, 'ready', { signal: listening.signal });
  // A failure to connect also arrives as an error event, which rejects `ready`.
  if (redis.status === 'wait') redis.connect().catch(() => {});
  await within(CONNECT_TIMEOUT_MS, ready).finally(() => listening.abort());
}

export const primaries = (redis: RedisClient): Redis[] =>
  'nodes' in redis ? redis.nodes('master') : [redis];

/** Keeps a name's braces and glob characters from meaning anything to Redis. */
export const hashTag = (name: string): string => `{${encodeURIComponent(name)}}`;

/** The names in the hash tags of all keys `<prefix>{name}<suffix>`. */
export async function taggedNames(redis: RedisClient, prefix: string, suffix: string): Promise<string[]> {
  const start = `${redis.options.keyPrefix ?? ''}${prefix}{`;
  const pattern = `${start.replace(/[*?[\]\\]/g, '\\$&')}*}${suffix}`;
  const names = new Set<string>();
  for (const node of primaries(redis)) {
    let cursor = '0';
    do {
      const [next, keys] = await within(REPLY_TIMEOUT_MS, node.scan(cursor, 'MATCH', pattern, 'COUNT', 5000));
      for (const key of keys) names.add(decodeURIComponent(key.slice(start.length, -suffix.length - 1)));
      cursor = next;
    } while (cursor !== '0');
  }
  return [...names].sort();
}

/** Lua that every script starts with. */
export const LUA_PRELUDE = `
local time = redis.call('TIME')
local nowMicros = time[1] * 1000000 + time[2]
local now = math.floor(nowMicros / 1000)

-- unpack() fails past a few thousand values.
local function inChunks(command, key, values, first)
  local replies = {}
  for from = first or 1, #values, 2000 do
    local reply = redis.call(command, key, unpack(values, from, math.min(from + 1999, #values)))
    if type(reply) == 'table' then
      for _, value in ipairs(reply) do replies[#replies + 1] = value end
    end
  end
  return replies
end
`;
