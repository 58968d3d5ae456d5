import { v7 as uuidv7 } from 'uuid';
import * as v from 'valibot';
import { untilAborted } from '../clock.ts';
import type { Mysql2Pool } from '../db/mysql.ts';
import type { IoredisClient } from '../db/redis.ts';
import { memoryLocks } from '../lock/memory.ts';
import { isRead } from './command.ts';
import { openStock } from './databases.ts';
import { createEngine, type Engine, resultOf } from './engine.ts';
import { outcomeUnknown } from './errors.ts';
import { type Stock, stockOf } from './interface.ts';
import { storedKey, type WriteName } from './job.ts';
import { type ReapReport, reap } from './reap.ts';
import { memoryStore } from './stores/memory.ts';
import { defaultStrategy, isUsed, STORES, type StoreName } from './strategies.ts';
import { inventoryOption, parseOptions, wholeNumber } from './text.ts';

export * from './public.ts';

export interface StockOptions {
  /** A mysql2 pool. With one, stock is in MySQL. */
  mysql?: Mysql2Pool;
  /** An ioredis `Redis` or `Cluster`. It holds the lock, and without `mysql` the stock too. */
  redis?: IoredisClient;
  /** Default `main`. */
  inventory?: string;
  /** Needed only to keep stock in Redis although `mysql` is given. */
  store?: StoreName;
  /** Default `redis-lock` with `redis`, and `mysql-lock` without. */
  strategy?: (typeof STRATEGIES)[number];
  /** Says that the store's provider keeps the data, whatever the server's settings. */
  persistence?: 'provider';
  /** Waiting buyers before `busy`. Default 5,000. */
  maxQueue?: number;
}

export interface LocalStock extends Stock {
  /** Creates or upgrades the MySQL schema. Returns how many migrations it applied. */
  migrate(): Promise<number>;
  /** One run of the reaper over every inventory, for at most about 50 seconds. */
  reap(): Promise<ReapReport>;
  /** Closes the connections that it opened itself. Your pool and your client stay open. */
  close(): void;
}

/** Row locks need a pool with `multipleStatements`, so `pessimistic` is for the service alone. */
const STRATEGIES = ['redis-lock', 'mysql-lock', 'optimistic'] as const;
const REAP_MS = 50_000;

const stockOptions = v.strictObject({
  mysql: v.optional(v.unknown()),
  redis: v.optional(v.unknown()),
  inventory: inventoryOption,
  store: v.optional(v.picklist(STORES)),
  strategy: v.optional(v.picklist(STRATEGIES)),
  persistence: v.optional(v.literal('provider')),
  maxQueue: v.optional(wholeNumber(1, 100_000)),
});

/** The engine in your own process. It shares stock, locks and groups with everything on the same databases. */
export function createStock(options: StockOptions): LocalStock {
  const { inventory } = parseOptions(stockOptions, options);
  // A pool that is named but missing must not move the shop to Redis.
  const {
    store = options.redis && !('mysql' in options) ? 'redis' : 'mysql',
    strategy = defaultStrategy(Boolean(options.redis)),
  } = options;
  const ifUsed = <Name extends StoreName>(name: Name): StockOptions[Name] | undefined => {
    if (!isUsed(name, store, strategy)) return undefined;
    if (!options[name])
      throw new TypeError(`Option "${name}": is required by the ${store} store under ${strategy}`);
    return options[name];
  };
  const { stock, lockBackends, migrate, close } = openStock({
    store,
    strategy,
    mysql: ifUsed('mysql'),
    redis: ifUsed('redis'),
    providerPersists: options.persistence === 'provider',
    maxQueue: options.maxQueue,
  });
  return {
    ...stockOn(stock, inventory),
    migrate,
    close,
    reap: () => reap(stock, lockBackends, Date.now() + REAP_MS),
  };
}

const memoryOptions = v.strictObject({ inventory: inventoryOption, now: v.optional(v.function()) });

/** The same rules on stock in memory, for tests. Give it a clock as `now` to make holds expire without waiting. */
export function memoryStock(options: { inventory?: string; now?: () => number } = {}): Stock {
  const { inventory } = parseOptions(memoryOptions, options);
  return stockOn(createEngine({ store: memoryStore(options.now), backend: memoryLocks() }), inventory);
}

function stockOn(engine: Engine, inventory: string): Stock {
  return stockOf(async ({ route, input, idempotencyKey, signal }) => {
    if (isRead(route)) {
      const found = await untilAborted(route.answer(engine.reader(inventory), input), signal);
      // As JSON, so that it is what HTTP would give and shares nothing with the store.
      return JSON.parse(JSON.stringify(found));
    }
    const id = uuidv7();
    const call = {
      id,
      inventory,
      command: route.name as WriteName,
      input,
      role: 'admin',
      idempotencyKey: idempotencyKey && storedKey(Buffer.from(idempotencyKey).toString('latin1')),
      signal,
    } as const;
    const outcome = await engine.submit(call).catch((error: unknown) => {
      const isUnknown = Object(error).code === 'outcome-unknown';
      throw isUnknown ? outcomeUnknown((error as Error).cause, idempotencyKey ?? id) : error;
    });
    return resultOf(outcome);
  });
}
