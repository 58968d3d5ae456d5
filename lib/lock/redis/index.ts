import type { EventEmitter } from 'node:events';
import { connected, type IoredisClient, ioredisClient, taggedNames } from '../../db/redis.ts';
import { describeHolder, type LockBackend, type LockStatus } from '../backend.ts';
import { Inbox } from './inbox.ts';
import * as scripts from './scripts.ts';
import { KEY_PREFIX, keysOf, type Link, RedisTicket } from './ticket.ts';

export type { IoredisClient };

const LOCKS_AT_ONCE = 200;

/** Locks in Redis, on your ioredis client. The first wait opens one more connection, for wake-ups. */
export function redisLocks(client: IoredisClient): LockBackend {
  const redis = ioredisClient(client);
  const link: Link = { redis, inbox: new Inbox(redis), disconnections: 0 };
  let lastTicket = 0;

  const events: EventEmitter = redis;
  const onDisconnect = (): void => {
    link.disconnections++;
    link.inbox.close();
  };
  events.on('close', onDisconnect).on('-node', onDisconnect);

  async function* onEveryLock<Reply>(
    run: (key: string) => Promise<Reply>,
    among?: string[],
  ): AsyncGenerator<Reply[]> {
    await connected(redis);
    const keys = among?.slice() ?? (await taggedNames(redis, KEY_PREFIX, ''));
    while (keys.length > 0) yield Promise.all(keys.splice(0, LOCKS_AT_ONCE).map(run));
  }

  async function inspect(key: string): Promise<LockStatus> {
    const [holder, fence, expiresAtMs, queueLength] = await scripts.inspect.run(redis, keysOf(key), []);
    return {
      key,
      holder: holder ? describeHolder(JSON.parse(holder), Number(fence), Number(expiresAtMs)) : null,
      queueLength: Number(queueLength),
    };
  }

  return {
    ticket: (request) => new RedisTicket(link, `${link.inbox.client}:${++lastTicket}`, request),
    async list(keys) {
      const inUse: LockStatus[] = [];
      for await (const statuses of onEveryLock(inspect, keys)) {
        inUse.push(...statuses.filter(({ holder, queueLength }) => holder || queueLength > 0));
      }
      return inUse;
    },
    async reap(limit = 1000) {
      const reaped = { locks: 0, waiters: 0 };
      for await (const counts of onEveryLock((key) => scripts.reap.run(redis, keysOf(key), []))) {
        for (const [locks, waiters] of counts) {
          reaped.locks += Number(locks);
          reaped.waiters += Number(waiters);
        }
        if (Math.max(reaped.locks, reaped.waiters) >= limit) break;
      }
      return reaped;
    },
    close() {
      events.off('close', onDisconnect).off('-node', onDisconnect);
      link.inbox.close();
    },
  };
}
