import type { EventEmitter } from 'node:events';
import { connected, type IoredisClient, ioredisClient, taggedNames } from '../../db/redis.ts';
import type { LockBackend, LockStatus } from '../backend.ts';
import { listed } from '../replies.ts';
import { Client } from './client.ts';
import { CHANNEL_PREFIX, KEY_PREFIX, keysOf } from './keys.ts';
import { RedisRequest } from './request.ts';
import type { CallName } from './script.ts';

export type { IoredisClient };

export interface RedisLockBackend extends LockBackend {
  /** Without the right to publish wake-ups, the lock is several times slower. */
  mayUseChannels(): Promise<boolean>;
}

const LOCKS_AT_ONCE = 200;

/** Locks in Redis, on your ioredis client. The first wait opens one more connection, for wake-ups. */
export function redisLocks(ioredis: IoredisClient): RedisLockBackend {
  const client = new Client(ioredisClient(ioredis));
  const events: EventEmitter = client.redis;
  const onDisconnect = (): void => {
    client.disconnections++;
    client.unsubscribe();
  };
  events.on('close', onDisconnect).on('-node', onDisconnect);

  /** Yields each key with the lines of its reply. */
  async function* callOnEach(name: CallName, among?: string[]): AsyncGenerator<string[]> {
    await connected(client.redis);
    const keys = among?.slice() ?? (await taggedNames(client.redis, KEY_PREFIX, ''));
    const callOn = (key: string): Promise<string[]> =>
      client.call(name, keysOf(key)).then((lines) => [key, ...lines]);
    while (keys.length > 0) yield* await Promise.all(keys.splice(0, LOCKS_AT_ONCE).map(callOn));
  }

  return {
    request: (options) => new RedisRequest(client, options),
    async forceRelease(key) {
      await connected(client.redis);
      return (await client.call('forceRelease', keysOf(key)))[0] === 'true';
    },
    async list(keys) {
      const inUse: LockStatus[] = [];
      for await (const [key = '', queueLength, ...leases] of callOnEach('inspect', keys))
        inUse.push(...listed(key, JSON.parse(`[${leases.join()}]`), Number(queueLength)));
      return inUse;
    },
    async reap(limit = 1000) {
      const reaped = { locks: 0, waiters: 0 };
      for await (const [, locks, waiters] of callOnEach('reap')) {
        reaped.locks += Number(locks);
        reaped.waiters += Number(waiters);
        if (Math.max(reaped.locks, reaped.waiters) >= limit) break;
      }
      return reaped;
    },
    mayUseChannels: () =>
      client.publish(CHANNEL_PREFIX + client.name, '').then(
        () => true,
        (error: Error) => !error.message.startsWith('NOPERM'),
      ),
    close() {
      events.off('close', onDisconnect).off('-node', onDisconnect);
      client.unsubscribe();
    },
  };
}
