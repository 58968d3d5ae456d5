import { setTimeout as sleep } from 'node:timers/promises';
import { Redlock } from '@sesamecare-oss/redlock';
import { Redis } from 'ioredis';
import { Mutex, Semaphore } from 'redis-semaphore';
import { type LockBackend, withLock } from '../../lib/lock/index.ts';
import { mysqlLocks } from '../../lib/lock/mysql/index.ts';
import { redisLocks } from '../../lib/lock/redis/index.ts';
import type { Env } from '../../lib/service/settings.ts';
import { poolFor } from './tables.ts';

/** Runs `work` while it holds one lock for each of `names`, which come in locking order. */
export type Locking = <Result>(names: string[], work: () => Promise<Result>) => Promise<Result>;

const LEASE_MS = 10_000;
const WAIT_MS = 120_000;
/** redis-semaphore's default. redlock gets it too, since its own 200 ms would make it far slower. */
const POLL_MS = 10;
const SPIN_MS = 50;

/** Takes the locks in order and gives them all back at once. */
const oneByOne =
  (take: (name: string) => Promise<() => Promise<unknown>>): Locking =>
  async (names, work) => {
    const releases: (() => Promise<unknown>)[] = [];
    try {
      for (const name of names) releases.push(await take(name));
      return await work();
    } finally {
      await Promise.all(releases.map((release) => release()));
    }
  };

export const redisFor = (env: Env): Redis => new Redis(env.STOCKLOCK_REDIS_URL ?? '');

export const SPIN_LOCK_TABLE =
  'CREATE TABLE peer_locks (name VARBINARY(255) PRIMARY KEY, expires_at DATETIME(3) NOT NULL)';

function spinLock(env: Env): Locking {
  const pool = poolFor(env);
  const tryInsert = (name: string): Promise<boolean> =>
    pool.query('INSERT IGNORE INTO peer_locks VALUES (?, NOW(3) + INTERVAL 10 SECOND)', [name]).then(
      ([result]) => Reflect.get(result, 'affectedRows') === 1,
      // Inserts that race for a row that was just deleted deadlock with each other.
      (error) => (error.code === 'ER_LOCK_DEADLOCK' ? false : Promise.reject(error)),
    );
  return oneByOne(async (name) => {
    for (let spins = 0; !(await tryInsert(name)); spins++) {
      if (spins * SPIN_MS > WAIT_MS) throw new Error('The spin lock was never free');
      await sleep(SPIN_MS);
    }
    return () => pool.query('DELETE FROM peer_locks WHERE name = ?', [name]);
  });
}

function redisSemaphore(env: Env, retryInterval: number, permits = 1): Locking {
  const redis = redisFor(env);
  return oneByOne(async (name) => {
    const options = { lockTimeout: LEASE_MS, acquireTimeout: WAIT_MS, retryInterval };
    const lock =
      permits === 1 ? new Mutex(redis, name, options) : new Semaphore(redis, name, permits, options);
    await lock.acquire();
    return () => lock.release();
  });
}

function redlock(env: Env): Locking {
  const locks = new Redlock([redisFor(env)], {
    retryCount: WAIT_MS / POLL_MS,
    retryDelay: POLL_MS,
    retryJitter: POLL_MS / 2,
  });
  return (names, work) => locks.using(names, LEASE_MS, work);
}

const ungrouped =
  (backend: LockBackend, permits?: number): Locking =>
  (key, work) =>
    withLock({ backend, key, permits, leaseMs: LEASE_MS, waitMs: WAIT_MS }, work);

export const LOCKS: Record<string, (env: Env, permits?: number) => Locking> = {
  'ungrouped-redis': (env, permits) => ungrouped(redisLocks(redisFor(env)), permits),
  'ungrouped-mysql': (env, permits) => ungrouped(mysqlLocks(poolFor(env)), permits),
  'spin-lock': spinLock,
  'redis-semaphore': (env, permits) => redisSemaphore(env, POLL_MS, permits),
  'redis-semaphore-50ms': (env, permits) => redisSemaphore(env, SPIN_MS, permits),
  redlock,
};

/** These have no permits. */
export const MUTEXES = ['spin-lock', 'redlock'];
