import { literal } from '../../../db/mysql.ts';
import { commitOf, commitOrThrow, DELETE_BATCH, type InventoryState, type StockStore } from '../store.ts';

// The writes of a restore or a deletion that do not go through the commit.

/** Runs a statement, and returns how many rows it changed. */
export type Change = (statement: string) => Promise<number>;

/** Items go last, so that an inventory is listed until it is gone. */
const TABLES = ['events', 'receipts', 'orders', 'tallies', 'ledger', 'items'];

const equalities = (state: Partial<InventoryState>): string[] =>
  Object.entries(state).map(
    ([name, value]) => `${name} = ${typeof value === 'string' ? literal(value) : value}`,
  );

export async function replaceState(
  change: Change,
  ...[inventory, expected, next]: Parameters<StockStore['replaceState']>
): Promise<boolean> {
  const inInventory = `inventory = ${literal(inventory)}`;
  await change(`INSERT IGNORE INTO stocklock_inventories VALUES (${literal(inventory)}, 0, 0, '')`);
  const replaced = await change(
    `UPDATE stocklock_inventories SET ${equalities(next)} WHERE ${[inInventory, ...equalities(expected)].join(' AND ')}`,
  );
  await change(`DELETE FROM stocklock_inventories WHERE ${inInventory} AND events = 0 AND task = ''`);
  return replaced > 0;
}

export async function* erase(
  change: Change,
  store: StockStore,
  inventory: string,
  task: string,
): AsyncGenerator<number> {
  // Their key starts with the scope, so a DELETE by inventory would lock other inventories' holds.
  for await (const removedHolds of store.holds(inventory)) {
    await commitOrThrow(store, inventory, commitOf({ removedHolds }, { task }));
    yield removedHolds.length;
  }
  const inInventory = `inventory = ${literal(inventory)}`;
  const isOurs = `EXISTS (SELECT 1 FROM stocklock_inventories WHERE ${inInventory} AND task = ${literal(task)})`;
  for (const table of TABLES) {
    for (let deleted = DELETE_BATCH; deleted === DELETE_BATCH; yield deleted) {
      deleted = await change(
        `DELETE FROM stocklock_${table} WHERE ${inInventory} AND ${isOurs} LIMIT ${DELETE_BATCH}`,
      );
    }
  }
}
