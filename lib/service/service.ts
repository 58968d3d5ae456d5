import type { Writable } from 'node:stream';
import type { Logger } from 'pino';
import { type OpenStock, openStock } from '../stock/databases.ts';
import { describe, type StockError } from '../stock/errors.ts';
import type { Health } from '../stock/health.ts';
import { redisStore } from '../stock/stores/redis/index.ts';
import { PROBE_INVENTORY, type StockStore, wanting } from '../stock/stores/store.ts';
import { createLog } from './log.ts';
import { type DatabaseUrl, SettingError, type Settings } from './settings.ts';

export interface Service extends OpenStock {
  log: Logger;
}

/** A database that is down does not stop start-up, but settings that would lose or hide stock do. */
export async function openService(
  settings: Settings,
  logOutput: Writable = process.stdout,
): Promise<Service> {
  const log = createLog(settings.logLevel, logOutput);
  // Imported on demand, so that a cold start loads only the drivers that it uses.
  const mysql =
    settings.mysql &&
    (await import('./mysql.ts')).createMysql(settings.mysql, settings.strategy === 'pessimistic');
  const redis = settings.redis && (await import('./redis.ts')).createRedis(settings.redis);
  const opened = openStock({
    store: settings.store,
    strategy: settings.strategy,
    mysql: mysql?.pool,
    redis,
    providerPersists: settings[settings.store]?.options.persistence === 'provider',
    maxQueue: settings.maxQueue,
    onFallback(failure) {
      if (failure)
        log.warn({ error: describe(failure) }, 'The Redis lock is down; selling under the MySQL lock');
      else log.warn('The Redis lock is back');
    },
  });
  const close = (): void => {
    opened.close();
    mysql?.close();
    redis?.disconnect();
  };

  const mistake = await findMistake(settings, opened.stock.store);
  if (mistake) {
    close();
    throw mistake;
  }

  let runningCheck: Promise<Health> | undefined;
  async function checkHealth(): Promise<Health> {
    const health = await opened.health();
    for (const failure of health.failures) log.warn({ error: describe(failure) }, 'A database is in trouble');
    runningCheck = undefined;
    return health;
  }

  return {
    ...opened,
    log,
    close,
    health() {
      // Shared, because the health route needs no key.
      runningCheck ??= checkHealth();
      return runningCheck;
    },
  };
}

async function findMistake(
  { store: name, possibleStore }: Settings,
  store: StockStore,
): Promise<SettingError | undefined> {
  try {
    if (name === 'redis') await store.load(PROBE_INVENTORY, wanting());
    if (!possibleStore || (await hasItems(store)) || !(await holdsStock(possibleStore))) return undefined;
    return new SettingError(
      'STOCKLOCK_STORE',
      'is required, because Redis holds stock and MySQL has none. Set it to redis to go on selling that stock, or to mysql to leave it',
    );
  } catch (error) {
    const { condition, message } = error as StockError;
    return condition === 'unsafe' ? new SettingError('STOCKLOCK_REDIS_URL', message) : undefined;
  }
}

const hasItems = (store: StockStore): Promise<boolean> =>
  store.inventories('', 1).then(
    ({ length }) => length > 0,
    (error: StockError) => (error.condition === 'schema-behind' ? false : Promise.reject(error)),
  );

async function holdsStock(url: DatabaseUrl): Promise<boolean> {
  const store = redisStore((await import('./redis.ts')).createRedis(url));
  return hasItems(store).finally(store.close);
}
