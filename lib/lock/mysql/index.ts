import { randomBytes } from 'node:crypto';
import { isCurrent, migrate } from '../../db/migrations.ts';
import { type Mysql2Pool, NOW_MS, poolLike } from '../../db/mysql.ts';
import { describeHolder, type LockBackend } from '../backend.ts';
import { Connections } from './connections.ts';
import { URGENT } from './fragments.ts';
import { lockSchema } from './schema.ts';
import { MysqlTicket } from './ticket.ts';

export type { Mysql2Pool };

export interface MysqlLockBackend extends LockBackend {
  /** Creates or upgrades the lock's tables and procedures. Returns how many migrations it applied. */
  migrate(): Promise<number>;
  /** False while `migrate` has something to do. */
  isMigrated(): Promise<boolean>;
}

type StatusRow = [key: string, holder: string | null, fence: number, expiresAtMs: number, waiters: number];

const LIST = `
  SELECT name, MAX(holder), MAX(fence), MAX(expires_at_ms), SUM(is_waiter) FROM (
    SELECT name, holder, fence, expires_at_ms, 0 AS is_waiter FROM stocklock_locks
      WHERE owner IS NOT NULL AND expires_at_ms > ${NOW_MS}
    UNION ALL
    SELECT name, NULL, NULL, NULL, 1 FROM stocklock_waiters WHERE is_taken = FALSE AND keep_until_ms > ${NOW_MS}
  ) AS in_use GROUP BY name ORDER BY name`;

/**
 * Locks in MySQL. It opens up to twelve connections with your pool's settings but outside its limit, so
 * that waiting and renewing never compete with your own queries.
 */
export function mysqlLocks(pool: Mysql2Pool): MysqlLockBackend {
  const connections = new Connections(poolLike(pool));
  const client = randomBytes(10).toString('hex');
  let lastTicket = 0;

  async function run<Result>(sql: string): Promise<Result> {
    const { lane, giveBack } = connections.borrow('', { wantsOwn: false });
    return lane.run<Result>(sql).finally(giveBack);
  }

  return {
    // Padded, so that a client's new rows are neighbours in the index.
    ticket: (request) =>
      new MysqlTicket(
        connections,
        `${client}:${String(++lastTicket).padStart(9, '0')}${request.isUrgent ? URGENT : ''}`,
        request,
      ),
    async list(keys) {
      const rows = (await run<StatusRow[]>(LIST)).filter(([key]) => keys?.includes(key) ?? true);
      return rows.map(([key, holder, fence, expiresAtMs, queueLength]) => ({
        key,
        holder: holder === null ? null : describeHolder(JSON.parse(holder), fence, expiresAtMs),
        queueLength,
      }));
    },
    async reap(limit = 1000) {
      const [[[locks, waiters]]] = await run<[[[number, number]]]>(
        `CALL stocklock_lock_reap_v1(${Number(limit)})`,
      );
      return { locks, waiters };
    },
    migrate: () => migrate(pool, lockSchema),
    isMigrated: () => isCurrent(run, lockSchema),
    close: () => connections.close(),
  };
}
