import type { Env } from '../../lib/service/settings.ts';
import type { Locking } from './locks.ts';
import { onConnection, poolFor, read, record, SOLD_OUT, type Submit, saleOf, takeStock } from './tables.ts';

/** The classic handler: lock each SKU, read, check, write. Two round trips inside the lock. */
export function lockedSale(env: Env, locking: Locking): Submit {
  const pool = poolFor(env);
  return (call) => {
    const sale = saleOf(call);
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
