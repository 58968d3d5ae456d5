import type { EventEmitter } from 'node:events';
import { within } from '../../clock.ts';
import {
  connected,
  type IoredisClient,
  ioredisClient,
  REPLY_TIMEOUT_MS,
  taggedNames,
} from '../../db/redis.ts';
import type { LockBackend, LockStatus } from '../backend.ts';
import { describeHolder, listed } from '../replies.ts';
import { RedisRequest, type Server } from './request.ts';
import { CHANNEL_PREFIX, KEY_PREFIX, keysOf, script } from './script.ts';
import { Subscriber } from './subscriber.ts';

export type { IoredisClient };

export interface RedisLockBackend extends LockBackend {
  /** Without the right to publish wake-ups, the lock is several times slower. */
  mayUseChannels(): Promise<boolean>;
}

const LOCKS_AT_ONCE = 200;

/** Locks in Redis, on your ioredis client. The first wait opens one more connection, for wake-ups. */
export function redisLocks(client: IoredisClient): RedisLockBackend {
  const redis = ioredisClient(client);
  const subscriber = new Subscriber(redis);
  const publish = (channel: string, message: string): Promise<number> =>
    within(REPLY_TIMEOUT_MS, redis.publish(channel, message));

  const call: Server['call'] = async (key, args) => {
    const [reply, undelivered] = await script.run(redis, keysOf(key), args);
    if (undelivered[0]) await Promise.allSettled(undelivered.map((each) => publish(...each)));
    return reply.split('\n');
  };
  const server: Server = { redis, subscriber, disconnections: 0, call };
  let lastRequest = 0;

  const events: EventEmitter = redis;
  const onDisconnect = (): void => {
    server.disconnections++;
    subscriber.close();
  };
  events.on('close', onDisconnect).on('-node', onDisconnect);

  async function* callOnEach(name: string, among?: string[]): AsyncGenerator<[key: string, reply: string[]]> {
    await connected(redis);
    const keys = among?.slice() ?? (await taggedNames(redis, KEY_PREFIX, ''));
    while (keys.length > 0) {
      const some = keys.splice(0, LOCKS_AT_ONCE);
      yield* await Promise.all(
        some.map(async (key): Promise<[string, string[]]> => [key, await call(key, [name])]),
      );
    }
  }

  return {
    request: (options) => new RedisRequest(server, `${subscriber.client}:${++lastRequest}`, options),
    async forceRelease(key) {
      await connected(redis);
      return (await call(key, ['forceRelease']))[0] === 'true';
    },
    async list(keys) {
      const inUse: LockStatus[] = [];
      for await (const [key, [queueLength, ...holders]] of callOnEach('inspect', keys)) {
        const described = holders.map((json) =>
          describeHolder(...(JSON.parse(json) as Parameters<typeof describeHolder>)),
        );
        inUse.push(...listed(key, described, Number(queueLength)));
      }
      return inUse;
    },
    async reap(limit = 1000) {
      const reaped = { locks: 0, waiters: 0 };
      for await (const [, [locks, waiters]] of callOnEach('reap')) {
        reaped.locks += Number(locks);
        reaped.waiters += Number(waiters);
        if (Math.max(reaped.locks, reaped.waiters) >= limit) break;
      }
      return reaped;
    },
    mayUseChannels: () =>
      publish(CHANNEL_PREFIX + subscriber.client, '').then(
        () => true,
        (error: Error) => !error.message.startsWith('NOPERM'),
      ),
    close() {
      events.off('close', onDisconnect).off('-node', onDisconnect);
      subscriber.close();
    },
  };
}
