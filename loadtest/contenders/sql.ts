import type { Pool } from 'mysql2/promise';
import type { Env } from '../../lib/service/settings.ts';
import type { Outcome } from '../../lib/stock/stores/store.ts';
import {
  onConnection,
  poolFor,
  record,
  replayOf,
  type Sale,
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

/** The procedure takes its lines as plain arguments, which is faster than parsing a list. */
const LINE_NUMBERS = [1, 2, 3];

const takeLine = (n: number): string => `
  IF p_sku${n} IS NOT NULL THEN
    UPDATE stocklock_items SET available = available - p_quantity${n}, sold = sold + p_quantity${n}, version = version + 1
      WHERE inventory = p_inventory AND sku = p_sku${n} AND available >= p_quantity${n};
    IF ROW_COUNT() = 0 THEN ROLLBACK; SELECT NULL, FALSE; LEAVE selling; END IF;
    SELECT available, version INTO v_remaining, v_version FROM stocklock_items
      WHERE inventory = p_inventory AND sku = p_sku${n};
    INSERT INTO stocklock_ledger
      VALUES (p_inventory, p_sku${n}, v_version, v_now, 'sell', -p_quantity${n}, 0, p_quantity${n}, p_order, NULL);
    SET v_versions = CONCAT_WS(',', v_versions, v_version),
      v_lines = CONCAT_WS(',', v_lines, JSON_OBJECT('sku', CONVERT(p_sku${n} USING utf8mb4), 'quantity', p_quantity${n}, 'remaining', v_remaining));
  END IF;`;

export const SELL_PROCEDURE = `
  CREATE PROCEDURE peer_sell(p_inventory VARBINARY(256), p_order VARCHAR(36), p_key VARBINARY(1040), p_fingerprint VARCHAR(32),
    p_created VARCHAR(24), ${LINE_NUMBERS.map((n) => `p_sku${n} VARBINARY(1020), p_quantity${n} BIGINT`)})
  selling: BEGIN
    DECLARE v_remaining, v_version BIGINT;
    DECLARE v_now BIGINT DEFAULT UNIX_TIMESTAMP(NOW(3)) * 1000;
    DECLARE v_lines, v_versions, v_order, v_receipt VARCHAR(2000) CHARACTER SET utf8mb4;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;
    SELECT document INTO v_receipt FROM stocklock_receipts WHERE inventory = p_inventory AND receipt_key = p_key;
    IF v_receipt IS NOT NULL THEN SELECT v_receipt, TRUE; LEAVE selling; END IF;
    START TRANSACTION;
    ${LINE_NUMBERS.map(takeLine).join('')}
    SET v_order = CONCAT('{"id":"', p_order, '","status":"confirmed","lines":[', v_lines, '],"createdAt":"', p_created, '"'),
      v_receipt = CONCAT('{"fingerprint":"', p_fingerprint, '","outcome":{"value":', v_order, '}}}');
    INSERT INTO stocklock_orders VALUES (p_inventory, CAST(p_order AS BINARY), CONCAT(v_order, ',"itemVersions":[', v_versions, ']}'));
    INSERT INTO stocklock_receipts VALUES (p_inventory, p_key, v_now, v_receipt);
    COMMIT;
    SELECT v_receipt, FALSE;
  END`;

/** The conditional update as one prepared call, so no lock is held across the network. */
export function storedProcedure(env: Env): Submit {
  const pool = poolFor(env);
  return (call) => callProcedure(pool, saleOf(call));
}

export async function callProcedure(
  pool: Pool,
  { inventory, orderId, key, fingerprint, lines }: Sale,
): Promise<Outcome> {
  const lineArguments = LINE_NUMBERS.flatMap((n) => [
    lines[n - 1]?.sku ?? null,
    lines[n - 1]?.quantity ?? null,
  ]);
  const [results] = await pool.execute({
    rowsAsArray: true,
    sql: 'CALL peer_sell(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)',
    values: [inventory, orderId, key, fingerprint, new Date().toISOString(), ...lineArguments],
  });
  const [[[receipt, isReplay]]] = results as unknown as [[[string | null, number]]];
  if (receipt === null) return SOLD_OUT;
  return isReplay ? replayOf(receipt) : JSON.parse(receipt).outcome;
}
