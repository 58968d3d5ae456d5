import type { Env } from '../../lib/service/settings.ts';
import { poolFor, type Submit } from './tables.ts';

/** An item as one prepared read of its row. It does not look for holds that have expired. */
export function pointSelect(env: Env): Submit {
  const pool = poolFor(env);
  return async ({ inventory, input }) => {
    const [rows] = await pool.execute(
      'SELECT version, available, held, sold, limit_per_customer, paused FROM stocklock_items WHERE inventory = ? AND sku = ?',
      [inventory, Reflect.get(input, 'sku')],
    );
    return { value: { ...input, ...(rows as object[])[0] } };
  };
}
