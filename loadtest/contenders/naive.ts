import { withLock } from '../../lib/lock/index.ts';
import { memoryLocks } from '../../lib/lock/memory.ts';
import type { Env } from '../../lib/service/settings.ts';
import type { Submit } from '../../lib/stock/strategies.ts';
import { poolFor, read, SOLD_OUT, saleOf } from './tables.ts';

// These two are wrong on purpose. They show the overselling that the real handler prevents.

/** Reads the stock, checks it, and writes back what it computed, over whatever others wrote meanwhile. */
export function noLock(env: Env): Submit {
  const pool = poolFor(env);
  return async (command) => {
    const sale = saleOf(command);
    const stocked = await read(pool, sale);
    if (!Array.isArray(stocked)) return stocked;
    if (stocked.some(({ remaining }) => remaining < 0)) return SOLD_OUT;
    for (const { sku, quantity, remaining } of stocked) {
      await pool.query(
        'UPDATE stocklock_items SET available = ?, sold = sold + ? WHERE inventory = ? AND sku = ?',
        [remaining, quantity, sale.inventory, sku],
      );
    }
    return { value: { id: sale.orderId, status: 'confirmed', lines: stocked }, created: true };
  };
}

/** Right on one instance, and wrong as soon as there are two. */
export function processLock(env: Env): Submit {
  const sell = noLock(env);
  const backend = memoryLocks();
  return (command) => withLock({ backend, key: command.inventory }, () => sell(command));
}
