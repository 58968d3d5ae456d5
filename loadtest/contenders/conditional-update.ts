import type { Env } from '../../lib/service/settings.ts';
import {
  onConnection,
  poolFor,
  record,
  replayOf,
  SOLD_OUT,
  type Submit,
  saleOf,
  takeStock,
} from './tables.ts';

/**
 * A transaction around `UPDATE ... WHERE available >= ?`. Its statements go in two batches, so the row
 * stays locked for one round trip and the commit.
 */
export function conditionalUpdate(env: Env): Submit {
  const pool = poolFor(env);
  return (call) =>
    onConnection(pool, async (connection) => {
      const sale = saleOf(call);
      const { inventory, key, lines } = sale;
      const [results] = await connection.query({
        rowsAsArray: true,
        sql: `SELECT document FROM stocklock_receipts WHERE inventory = ? AND receipt_key = ?;
          START TRANSACTION; ${takeStock(pool, sale, true)}
          SELECT available, version FROM stocklock_items WHERE inventory = ? AND sku IN (?) ORDER BY sku`,
        values: [inventory, key, inventory, lines.map(({ sku }) => sku)],
      });
      const [[receipt], , ...rest] = results as unknown as [[string][], unknown, ...unknown[]];
      const items = rest.pop() as [number, number][];
      if (receipt || rest.some((update) => Reflect.get(update as object, 'affectedRows') === 0)) {
        await connection.rollback();
        return receipt ? replayOf(receipt[0]) : SOLD_OUT;
      }
      const stocked = lines.map((line, index) => {
        const [remaining, version] = items[index] as [number, number];
        return { ...line, remaining, version };
      });
      const { sql, outcome } = record(pool, sale, stocked);
      await connection.query(`${sql} COMMIT`);
      return outcome;
    });
}
