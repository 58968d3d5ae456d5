import { setTimeout as sleep } from 'node:timers/promises';
import { Redlock } from '@sesamecare-oss/redlock';
import { Redis } from 'ioredis';
import type { Pool } from 'mysql2/promise';
import { Mutex } from 'redis-semaphore';
import { withLock } from '../../lib/lock/index.ts';
import { redisLocks } from '../../lib/lock/redis/index.ts';
import type { Env } from '../../lib/service/settings.ts';
import type { Outcome } from '../../lib/stock/model.ts';
import type { Submit } from '../../lib/stock/strategies.ts';
import { onConnection, poolFor, read, record, SOLD_OUT, saleOf, takeStock } from './tables.ts';

/** Runs `work` while it holds one lock for each of `names`, which come in locking order. */
type Locking = (names: string[], work: () => Promise<Outcome>) => Promise<Outcome>;

const LEASE_MS = 10_000;
const WAIT_MS = 120_000;
/** redis-semaphore's default. redlock gets it too, since its own 200 ms would make it far slower. */
const POLL_MS = 10;
const SPIN_MS = 50;

/** The classic handler: lock each SKU, read, check, write. Two round trips inside the lock. */
function underLocks(pool: Pool, locking: Locking): Submit {
  return (command) => {
    const sale = saleOf(command);
    return locking(
      sale.lines.map(({ sku }) => `${sale.inventory}:${sku}`),
      async () => {
        const stocked = await read(pool, sale);
        if (!Array.isArray(stocked)) return stocked;
        if (stocked.some(({ remaining }) => remaining < 0)) return SOLD_OUT;
        const { sql, outcome } = record(pool, sale, stocked);
        await onConnection(pool, (connection) =>
          connection.query(`START TRANSACTION; ${takeStock(pool, sale, false)} ${sql} COMMIT`),
        );
        return outcome;
      },
    );
  };
}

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

const redisFor = (env: Env): Redis => new Redis(env.STOCKLOCK_REDIS_URL ?? '');

export const SPIN_LOCK_TABLE =
  'CREATE TABLE peer_locks (name VARBINARY(255) PRIMARY KEY, expires_at DATETIME(3) NOT NULL)';

export function spinLock(env: Env): Submit {
  const pool = poolFor(env);
  const tryInsert = (name: string): Promise<boolean> =>
    pool.query('INSERT IGNORE INTO peer_locks VALUES (?, NOW(3) + INTERVAL 10 SECOND)', [name]).then(
      ([result]) => Reflect.get(result, 'affectedRows') === 1,
      // Inserts that race for a row that was just deleted deadlock with each other.
      (error) => (error.code === 'ER_LOCK_DEADLOCK' ? false : Promise.reject(error)),
    );
  return underLocks(
    pool,
    oneByOne(async (name) => {
      for (let spins = 0; !(await tryInsert(name)); spins++) {
        if (spins * SPIN_MS > WAIT_MS) throw new Error('The spin lock was never free');
        await sleep(SPIN_MS);
      }
      return () => pool.query('DELETE FROM peer_locks WHERE name = ?', [name]);
    }),
  );
}

export const redisSemaphore =
  (retryInterval: number = POLL_MS) =>
  (env: Env): Submit => {
    const redis = redisFor(env);
    return underLocks(
      poolFor(env),
      oneByOne(async (name) => {
        const mutex = new Mutex(redis, name, {
          lockTimeout: LEASE_MS,
          acquireTimeout: WAIT_MS,
          retryInterval,
        });
        await mutex.acquire();
        return () => mutex.release();
      }),
    );
  };

export function redlock(env: Env): Submit {
  const locks = new Redlock([redisFor(env)], {
    retryCount: WAIT_MS / POLL_MS,
    retryDelay: POLL_MS,
    retryJitter: POLL_MS / 2,
  });
  return underLocks(poolFor(env), (names, work) => locks.using(names, LEASE_MS, work));
}

/** Our lock with no grouping, around the same handler as the other locks. */
export function ungroupedLock(env: Env): Submit {
  const backend = redisLocks(redisFor(env));
  return underLocks(poolFor(env), (key, work) =>
    withLock({ backend, key, leaseMs: LEASE_MS, waitMs: WAIT_MS }, work),
  );
}
