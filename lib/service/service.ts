import { destination, type Logger, pino } from 'pino';
import type { LockBackend } from '../lock/backend.ts';
import { withFallback } from '../stock/fallback.ts';
import type { Stock } from '../stock/reads.ts';
import { describe, UnsafeStoreError } from '../stock/store.ts';
import { lockStrategy, optimisticStrategy, pessimisticStrategy, type Submit } from '../stock/strategies.ts';
import type { Condition, Database } from './database.ts';
import { SettingError, type Settings } from './settings.ts';

type Databases = Partial<Record<Settings['store'], Database>>;

const STDOUT = 1;

export interface Health extends Pick<Settings, 'store' | 'strategy'> {
  /** `degraded`: the lock's Redis is down, and sales go on under the MySQL lock. */
  status: 'ok' | 'degraded' | 'failing';
  databases: Partial<Record<Settings['store'], Condition>>;
}

export interface Service extends Stock {
  log: Logger;
  /** Every backend on which this service may take locks. */
  lockBackends: LockBackend[];
  health(): Promise<Health>;
  /** Returns how many migrations it applied. */
  migrate(): Promise<number>;
  close(): void;
}

/** A database that is down does not stop start-up, but one that would lose stock does. */
export async function openService(settings: Settings, logFd: number = STDOUT): Promise<Service> {
  const log = pino(
    { level: settings.logLevel, base: undefined, formatters: { level: (level) => ({ level }) } },
    // Written before the answer leaves, because Lambda freezes the process right after it.
    destination({ fd: logFd, sync: true }),
  );
  // Imported on demand, so that a cold start loads only the drivers that it uses.
  const databases: Databases = {};
  if (settings.mysql) databases.mysql = (await import('./mysql.ts')).openMysql(settings.mysql, settings);
  if (settings.redis) databases.redis = (await import('./redis.ts')).openRedis(settings.redis, settings);
  const close = (): void => {
    for (const database of Object.values(databases)) database.close();
  };

  const { store } = databases[settings.store] as Database;
  if (settings.store === 'redis') {
    const failure = await store.ready().catch((error: unknown) => error);
    if (failure instanceof UnsafeStoreError) {
      close();
      throw new SettingError('STOCKLOCK_REDIS_URL', failure.message);
    }
  }

  let runningCheck: Promise<Health> | undefined;
  return {
    log,
    store,
    submit: chooseStrategy(settings, databases, log),
    lockBackends: Object.values(databases).map((database) => database.locks),
    health() {
      // Shared, because the health route needs no key.
      runningCheck ??= checkHealth(settings, databases, log).finally(() => {
        runningCheck = undefined;
      });
      return runningCheck;
    },
    migrate: async () => (await databases.mysql?.migrate?.()) ?? 0,
    close,
  };
}

function chooseStrategy(settings: Settings, databases: Databases, log: Logger): Submit {
  const { store } = databases[settings.store] as Database;
  const { mysql, redis } = databases as Required<Databases>;
  const lockedBy = ({ locks }: Database): Submit => lockStrategy(store, locks, settings.maxQueue);
  if (settings.strategy === 'optimistic') return optimisticStrategy(store);
  if (settings.strategy === 'pessimistic') return pessimisticStrategy(store);
  if (settings.strategy === 'mysql-lock') return lockedBy(mysql);
  if (settings.store === 'redis') return lockedBy(redis);
  return withFallback({
    preferred: lockedBy(redis),
    fallback: lockedBy(mysql),
    probe: redis.check,
    onSwitch(failure) {
      if (failure)
        log.warn({ error: failure.message }, 'The Redis lock is down; selling under the MySQL lock');
      else log.warn('The Redis lock is back');
    },
  });
}

async function checkHealth(
  { store, strategy }: Settings,
  databases: Databases,
  log: Logger,
): Promise<Health> {
  const conditions = await Promise.all(
    Object.entries(databases).map(async ([name, database]): Promise<[string, Condition]> => {
      try {
        return [name, await database.check()];
      } catch (error) {
        log.warn({ database: name, error: describe(error) }, 'A database is down');
        return [name, 'down'];
      }
    }),
  );
  const found: Health['databases'] = Object.fromEntries(conditions);
  const isOk = conditions.every(([, condition]) => condition === 'ok');
  const hasFallback = store === 'mysql' && found.mysql === 'ok';
  return { status: isOk ? 'ok' : hasFallback ? 'degraded' : 'failing', store, strategy, databases: found };
}
