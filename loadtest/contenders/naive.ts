import { withLock } from '../../lib/lock/index.ts';
import { memoryLocks } from '../../lib/lock/memory.ts';
import type { Env } from '../../lib/service/settings.ts';
import { poolFor, read, SOLD_OUT, type Submit, saleOf } from './tables.ts';

// These two are wrong on purpose. They show the overselling that the real handler prevents.

/** Reads the stock, checks it, and writes back what it computed, over whatever others wrote meanwhile. */
export function noLock(env: Env): Submit {
  const pool = poolFor(env);
  return async (call) => {
    const sale = saleOf(call);
    const stocked = await read(pool, sale);
    if (!Array.isArray(stocked)) return stocked;
    if (stocked.some(({ remaining }) => remaining < 0)) return SOLD_OUT;
    for (const { sku, quantity, remaining } of stocked) {
      await pool.query(
        'UPDATE stocklock_items SET available = ?, sold = sold + ? WHERE inventory = ? AND sku = ?',
        [remaining, quantity, sale.inventory, sku],
      );
    }
    return { value: { id: sale.orderId, status: 'confirmed', lines: stocked } };
  };
}

/** Right on one instance, and wrong as soon as there are two. */
export function processLock(env: Env): Submit {
  const sell = noLock(env);
  const backend = memoryLocks();
  return (call) => withLock({ backend, key: call.inventory }, () => sell(call));
}
