import { randomBytes } from 'node:crypto';
import { isCurrent, migrate, type Schema } from '../../db/migrations.ts';
import { literal, type Mysql2Pool, NOW_MS, poolLike } from '../../db/mysql.ts';
import type { LockBackend } from '../backend.ts';
import { listed, type StoredLease } from '../replies.ts';
import { ENTER } from './enter.ts';
import { forceReleaseSql, LEAVE, REAP } from './leave.ts';
import { migrations } from './migrations.ts';
import { mysqlRequest } from './request.ts';
import { Sessions } from './sessions.ts';
import { TAKE_TURN } from './take-turn.ts';

export type { Mysql2Pool };

export interface MysqlLockBackend extends LockBackend {
  /** Creates or upgrades the lock's tables and procedures. Returns how many migrations it applied. */
  migrate(): Promise<number>;
  /** False while `migrate` has something to do. */
  isMigrated(): Promise<boolean>;
}

const schema: Schema = {
  component: 'lock',
  migrations,
  procedures: [TAKE_TURN, ENTER, LEAVE, REAP],
  disposableTables: ['stocklock_locks', 'stocklock_leases', 'stocklock_waiters', 'stocklock_results'],
};

/** A row for each lease, and one without a holder for each queue. */
const LIST = `
  SELECT name, holder, fence, expires_at_ms FROM stocklock_leases WHERE expires_at_ms > ${NOW_MS}
  UNION ALL
  SELECT name, NULL, COUNT(*), 0 FROM stocklock_waiters WHERE taken_by = '' AND keep_until_ms > ${NOW_MS} GROUP BY name`;

/**
 * Locks in MySQL. It opens up to nine connections with your pool's driver and settings but outside its limit,
 * so that waiting and renewing never compete with your own queries.
 */
export function mysqlLocks(pool: Mysql2Pool): MysqlLockBackend {
  const sessions = new Sessions(poolLike(pool));
  const client = randomBytes(10).toString('hex');
  let lastRequest = 0;

  /** On a spare session, so that it holds up no lease. */
  async function run<Row>(sql: string): Promise<Row[]> {
    const session = sessions.borrow(true);
    try {
      const open = session.isOpen ? session : await sessions.open(session);
      return await open.send<Row>({ key: '', sql: () => sql });
    } finally {
      sessions.giveBack(session);
    }
  }

  return {
    // Padded, so that a client's new rows are neighbours in the index.
    request: (options) =>
      mysqlRequest(sessions, `${client}:${String(++lastRequest).padStart(9, '0')}`, options),
    forceRelease: async (key) => (await run<[number]>(forceReleaseSql(literal(key)))).some(([n]) => n > 0),
    async list(keys) {
      const locks = new Map<string, { leases: StoredLease[]; queueLength: number }>();
      for (const [key, holder, number, expiresAtMs] of await run<[string, string, number, number]>(LIST)) {
        const lock = locks.get(key) ?? { leases: [], queueLength: 0 };
        if (holder) lock.leases.push([JSON.parse(holder), number, expiresAtMs]);
        else lock.queueLength = number;
        if (keys?.includes(key) ?? true) locks.set(key, lock);
      }
      return [...locks].flatMap(([key, { leases, queueLength }]) => listed(key, leases, queueLength));
    },
    async reap(limit = 1000) {
      const [[locks, waiters]] = (await run(`CALL ${REAP.name}(${Number(limit)}, 0)`)) as [[number, number]];
      return { locks, waiters };
    },
    migrate: () => migrate(pool, schema),
    isMigrated: () => isCurrent((sql) => run(sql) as never, schema),
    close: () => sessions.close(),
  };
}
