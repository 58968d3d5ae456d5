import type { Pool } from 'mysql2/promise';
import type { Env } from '../../lib/service/settings.ts';
import type { Outcome } from '../../lib/stock/stores/store.ts';
import { poolFor, replayOf, type Sale, SOLD_OUT, type Submit, saleOf } from './tables.ts';

// The whole sale as one prepared call, so that no lock is held across the network. Its statements are in the
// order that holds the item's row for the shortest time, at the price of an order that does not say what remains.

/** The procedure takes its lines as plain arguments, which is faster than parsing a list. */
const LINE_NUMBERS = [1, 2, 3];

export const GIVE_UP = 'ROLLBACK; SELECT NULL; LEAVE selling;';

/** Takes line `n`, and leaves the version of its ledger entry in `v_version`. */
export const takeFromRow = (n: number): string => `
  UPDATE stocklock_items
    SET available = available - p_quantity${n}, sold = sold + p_quantity${n}, version = LAST_INSERT_ID(version + 1)
    WHERE inventory = p_inventory AND sku = p_sku${n} AND available >= p_quantity${n};
  IF ROW_COUNT() = 0 THEN ${GIVE_UP} END IF;
  SET v_version = LAST_INSERT_ID();`;

export const sellProcedure = (take: (n: number) => string = takeFromRow): string => `
  CREATE PROCEDURE peer_sell(p_inventory VARBINARY(256), p_id VARBINARY(36), p_key VARBINARY(1040), p_now BIGINT,
    p_order VARCHAR(1000) CHARACTER SET utf8mb4, p_receipt VARCHAR(1000) CHARACTER SET utf8mb4,
    ${LINE_NUMBERS.map((n) => `p_sku${n} VARBINARY(1020), p_quantity${n} BIGINT`)})
  selling: BEGIN
    DECLARE v_version BIGINT;
    DECLARE EXIT HANDLER FOR 1062 BEGIN
      ROLLBACK;
      SELECT document FROM stocklock_receipts WHERE inventory = p_inventory AND receipt_key = p_key;
    END;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;
    START TRANSACTION;
    INSERT INTO stocklock_receipts VALUES (p_inventory, p_key, p_now, p_receipt);
    INSERT INTO stocklock_orders VALUES (p_inventory, p_id, p_order);
    ${LINE_NUMBERS.map(
      (n) => `
      IF p_sku${n} IS NOT NULL THEN
        ${take(n)}
        INSERT INTO stocklock_ledger
          VALUES (p_inventory, p_sku${n}, v_version, p_now, 'sell', -p_quantity${n}, 0, p_quantity${n}, p_id, NULL);
      END IF;`,
    ).join('')}
    COMMIT;
  END`;

export function storedProcedure(env: Env): Submit {
  const pool = poolFor(env);
  return (call) => callProcedure(pool, saleOf(call));
}

export async function callProcedure(
  pool: Pool,
  { inventory, orderId, key, fingerprint, lines }: Sale,
): Promise<Outcome> {
  const now = new Date();
  const order = {
    id: orderId,
    status: 'confirmed',
    lines: lines.map((line) => ({ ...line, remaining: null })),
    createdAt: now.toISOString(),
  };
  const outcome: Outcome = { value: order };
  const documents = [
    { ...order, itemVersions: lines.map(() => 0) },
    { fingerprint, outcome },
  ];
  const [results] = await pool.execute({
    rowsAsArray: true,
    sql: 'CALL peer_sell(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)',
    values: [
      ...[inventory, orderId, key, now.getTime()],
      ...documents.map((document) => JSON.stringify(document)),
      ...LINE_NUMBERS.flatMap((n) => [lines[n - 1]?.sku ?? null, lines[n - 1]?.quantity ?? null]),
    ],
  });
  if (!Array.isArray(results)) return outcome;
  const [[[receipt]]] = results as unknown as [[[string | null]]];
  return receipt === null ? SOLD_OUT : replayOf(receipt);
}
