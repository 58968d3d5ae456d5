import type { Condition, StockError } from './errors.ts';
import { failureOf } from './stores/conditions.ts';
import type { StoreName, Strategy } from './strategies.ts';

export interface Health {
  /** `degraded`: the lock's Redis is in trouble, but sales go on. */
  status: 'ok' | 'degraded' | 'failing';
  store: StoreName;
  strategy: Strategy;
  databases: Partial<Record<StoreName, Condition>>;
  failures: StockError[];
}

/** Each does what a sale would do, and rejects if that fails. */
type Probe = () => Promise<void>;

export async function checkHealth(
  { store, strategy }: Pick<Health, 'store' | 'strategy'>,
  probes: { store: Probe; redisLock?: Probe; mysqlLock?: Probe; channels?: Probe },
): Promise<Health> {
  const databases: Health['databases'] = {};
  const failures: StockError[] = [];

  async function passes(database: StoreName, probe?: Probe): Promise<boolean> {
    if (!probe) return false;
    databases[database] ??= 'ok';
    try {
      await probe();
      return true;
    } catch (error) {
      const failure = failureOf(error);
      if (databases[database] === 'ok') {
        databases[database] = failure.condition ?? 'down';
        failures.push(failure);
      }
      return false;
    }
  }

  // The MySQL lock is tried only when a sale would use it.
  const tryLocks = async (): Promise<boolean> =>
    (await passes('redis', probes.redisLock)) ||
    !(probes.redisLock || probes.mysqlLock) ||
    passes('mysql', probes.mysqlLock);
  const canSell = (await Promise.all([passes(store, probes.store), tryLocks()])).every(Boolean);
  if (failures.length === 0) await passes('redis', probes.channels);
  return {
    status: !canSell ? 'failing' : failures.length > 0 ? 'degraded' : 'ok',
    store,
    strategy,
    databases,
    failures,
  };
}
