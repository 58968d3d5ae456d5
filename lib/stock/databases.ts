import { migrate } from '../db/migrations.ts';
import type { Mysql2Pool } from '../db/mysql.ts';
import type { IoredisClient } from '../db/redis.ts';
import type { LockBackend } from '../lock/index.ts';
import { memoryLocks } from '../lock/memory.ts';
import { type MysqlLockBackend, mysqlLocks } from '../lock/mysql/index.ts';
import { type RedisLockBackend, redisLocks } from '../lock/redis/index.ts';
import { createEngine, type Engine } from './engine.ts';
import { StockError, unavailable } from './errors.ts';
import { probeLocks, withFallback } from './fallback.ts';
import { checkHealth, type Health } from './health.ts';
import { SCHEMA_BEHIND } from './stores/conditions.ts';
import { mysqlStore } from './stores/mysql/index.ts';
import { stockSchema } from './stores/mysql/schema.ts';
import { redisStore } from './stores/redis/index.ts';
import type { StoreName, Strategy } from './strategies.ts';

export interface Databases {
  store: StoreName;
  strategy: Strategy;
  /** Each is present exactly when the store or the strategy uses it. */
  mysql?: Mysql2Pool;
  redis?: IoredisClient;
  providerPersists?: boolean;
  maxQueue?: number;
  /** Told why when the Redis lock goes down, and nothing when it is back. */
  onFallback?(failure?: unknown): void;
}

export interface OpenStock {
  stock: Engine;
  /** Every backend on which it may take locks. */
  lockBackends: LockBackend[];
  health(): Promise<Health>;
  /** Returns how many migrations it applied. */
  migrate(): Promise<number>;
  /** Closes the connections that it opened itself. */
  close(): void;
}

/** Puts the engine on a pool and a client. Nothing connects before it is used. */
export function openStock({
  mysql,
  redis,
  providerPersists,
  maxQueue,
  onFallback = () => {},
  ...choice
}: Databases): OpenStock {
  const onMysql = mysql && mysqlLocks(mysql);
  const onRedis = redis && choice.strategy === 'redis-lock' ? redisLocks(redis) : undefined;
  const store =
    mysql && choice.store === 'mysql'
      ? mysqlStore(mysql, providerPersists)
      : redisStore(redis as IoredisClient, providerPersists);
  const lockBackends = [onMysql, onRedis].filter((backend) => backend !== undefined);

  function chooseBackend(): LockBackend {
    if (onRedis) return onMysql ? withFallback(onRedis, onMysql, onFallback) : onRedis;
    // Without a shared lock, the calls of one process still share their commits.
    return onMysql && choice.strategy === 'mysql-lock' ? onMysql : memoryLocks();
  }

  const probes = {
    store: () => store.probe(),
    redisLock: onRedis && (() => probeLocks(onRedis)),
    channels: onRedis && (() => probeChannels(onRedis)),
    mysqlLock: onMysql && choice.strategy.endsWith('-lock') ? () => probeMysqlLocks(onMysql) : undefined,
  };

  return {
    stock: createEngine({
      store,
      backend: chooseBackend(),
      locksRows: choice.strategy === 'pessimistic',
      maxQueue,
    }),
    lockBackends,
    health: () => checkHealth(choice, probes),
    migrate: async () =>
      ((await onMysql?.migrate()) ?? 0) +
      (mysql && choice.store === 'mysql' ? await migrate(mysql, stockSchema) : 0),
    close() {
      for (const part of [store, ...lockBackends]) part.close();
    },
  };
}

async function probeChannels(backend: RedisLockBackend): Promise<void> {
  if (await backend.mayUseChannels()) return;
  const detail = 'The Redis user may not use the channels stocklock:wake:*, so sales are slow';
  throw new StockError({ code: 'unavailable', condition: 'no-channels', detail });
}

async function probeMysqlLocks(backend: MysqlLockBackend): Promise<void> {
  if (!(await backend.isMigrated())) throw unavailable('schema-behind', SCHEMA_BEHIND);
  await probeLocks(backend);
}
