import { randomBytes } from 'node:crypto';
import { migrate } from '../../db/migrations.ts';
import { type MysqlPool, NOW_MS } from '../../db/mysql.ts';
import { describeHolder, type LockBackend } from '../backend.ts';
import { Connections } from './connections.ts';
import { lockSchema } from './schema.ts';
import { MysqlTicket } from './ticket.ts';

/** A pool of either API. Described by shape, so that your version of mysql2 need not be ours. */
export interface Mysql2Pool {
  getConnection(...args: never[]): unknown;
}

export interface MysqlLockBackend extends LockBackend {
  /** Creates or upgrades the lock's tables and procedures. Returns how many migrations it applied. */
  migrate(): Promise<number>;
}

type StatusRow = [name: Buffer, holder: Buffer | null, fence: number, expiresAtMs: number, waiters: string];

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
export function mysqlLocks(yourPool: Mysql2Pool): MysqlLockBackend {
  const pool = yourPool as MysqlPool;
  const connections = new Connections(pool);
  const client = randomBytes(10).toString('hex');
  let lastTicket = 0;

  async function run<Result>(sql: string): Promise<Result> {
    const { lane, giveBack } = connections.borrow('', { wantsOwn: false });
    return lane.run<Result>(sql).finally(giveBack);
  }

  return {
    // Padded, so that a client's new rows are neighbours in the index.
    ticket: (request) =>
      new MysqlTicket(connections, `${client}:${String(++lastTicket).padStart(9, '0')}`, request),
    async list(keys) {
      const rows = (await run<StatusRow[]>(LIST)).filter(([name]) => keys?.includes(String(name)) ?? true);
      return rows.map(([name, holder, fence, expiresAtMs, waiters]) => ({
        key: String(name),
        holder: holder && describeHolder(JSON.parse(String(holder)), fence, expiresAtMs),
        queueLength: Number(waiters),
      }));
    },
    async reap(limit = 1000) {
      const [[[locks, waiters]]] = await run<[[[number, number]]]>(
        `CALL stocklock_lock_reap_v1(${Number(limit)})`,
      );
      return { locks, waiters };
    },
    migrate: () => migrate(pool, lockSchema),
    close: () => connections.close(),
  };
}
