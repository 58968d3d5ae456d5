import { createPool, type Pool, type PoolConnection } from 'mysql2/promise';
import type { Env } from '../../lib/service/settings.ts';
import { type Call, jobOf } from '../../lib/stock/job.ts';
import type { Line } from '../../lib/stock/records.ts';
import type { Outcome } from '../../lib/stock/stores/store.ts';

// What every hand-written contender shares: it sells orders, and makes the same durable writes as
// stocklock does (item, ledger, order, receipt) in the same tables, so that one audit checks them all.

/** What stands in for the lock and its holder at the end of the middy chain. */
export type Submit = (call: Call) => Promise<Outcome>;

export interface Sale {
  inventory: string;
  orderId: string;
  /** In SKU order, which is the locking order. */
  lines: Line[];
  key: string;
  fingerprint: string;
}

export interface Stocked extends Line {
  /** Both as they are after the sale. */
  remaining: number;
  version: number;
}

export function saleOf(call: Call): Sale {
  const { id, inventory, command, input, receipt } = jobOf(call);
  if (command !== 'deduct' || !receipt) throw new Error('This contender only sells');
  return {
    inventory,
    orderId: id,
    lines: (input as { lines: Line[] }).lines.toSorted((a, b) => (a.sku < b.sku ? -1 : 1)),
    ...receipt,
  };
}

export const HOT_SKU = 'hot';
export const SOLD_OUT: Outcome = { refusal: { code: 'insufficient-stock', detail: 'Sold out' } };
export const replayOf = (receipt: string): Outcome => ({ ...JSON.parse(receipt).outcome, replayed: true });

export const poolFor = (env: Env): Pool =>
  createPool({ uri: env.STOCKLOCK_MYSQL_URL, multipleStatements: true, connectionLimit: 32, trace: false });

/** Reads the receipt and the items in one round trip. Returns an earlier outcome if there is one. */
export async function read(pool: Pool, sale: Sale): Promise<Outcome | Stocked[]> {
  const { inventory, key, lines } = sale;
  const [results] = await pool.query({
    rowsAsArray: true,
    sql: `SELECT document FROM stocklock_receipts WHERE inventory = ? AND receipt_key = ?;
      SELECT available, version FROM stocklock_items WHERE inventory = ? AND sku IN (?) ORDER BY sku`,
    values: [inventory, key, inventory, lines.map(({ sku }) => sku)],
  });
  const [receipts, items] = results as unknown as [[string][], [number, number][]];
  if (receipts[0]) return replayOf(receipts[0][0]);
  return lines.map((line, index) => {
    const [available = 0, version = 0] = items[index] ?? [];
    return { ...line, remaining: available - line.quantity, version: version + 1 };
  });
}

/** The statements that record a sale, after its items were changed. */
export function record(pool: Pool, sale: Sale, stocked: Stocked[]): { sql: string; outcome: Outcome } {
  const { inventory, orderId, key, fingerprint } = sale;
  const nowMs = Date.now();
  const lines = stocked.map(({ sku, quantity, remaining }) => ({ sku, quantity, remaining }));
  const order = { id: orderId, status: 'confirmed', lines, createdAt: new Date(nowMs).toISOString() };
  const outcome: Outcome = { value: order };
  const sql = pool.format(
    'INSERT INTO stocklock_ledger VALUES ?; INSERT INTO stocklock_orders VALUES (?); INSERT INTO stocklock_receipts VALUES (?);',
    [
      stocked.map(({ sku, quantity, version }) => [
        inventory,
        sku,
        version,
        nowMs,
        'sell',
        -quantity,
        0,
        quantity,
        orderId,
        null,
      ]),
      [inventory, orderId, JSON.stringify({ ...order, itemVersions: stocked.map(({ version }) => version) })],
      [inventory, key, nowMs, JSON.stringify({ fingerprint, outcome })],
    ],
  );
  return { sql, outcome };
}

export const takeStock = (pool: Pool, { inventory, lines }: Sale, condition: boolean): string =>
  lines
    .map(({ sku, quantity }) =>
      pool.format(
        `UPDATE stocklock_items SET available = available - ?, sold = sold + ?, version = version + 1
         WHERE inventory = ? AND sku = ? ${condition ? 'AND available >= ?' : ''};`,
        [quantity, quantity, inventory, sku, ...(condition ? [quantity] : [])],
      ),
    )
    .join('');

/** A batch of statements stays open after an error, so it needs its rollback. */
export async function onConnection<Result>(
  pool: Pool,
  work: (connection: PoolConnection) => Promise<Result>,
): Promise<Result> {
  const connection = await pool.getConnection();
  try {
    return await work(connection);
  } catch (error) {
    await connection.rollback();
    throw error;
  } finally {
    connection.release();
  }
}
