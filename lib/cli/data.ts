import * as v from 'valibot';
import { csvHeader, csvRows, ITEMS, ORDER_LINES } from '../csv/write.ts';
import { deleteInventory } from '../data/delete-inventory.ts';
import { dump } from '../data/dump.ts';
import { readDump, sizeOf } from '../data/dump-file.ts';
import { InventoryError, requireInventory } from '../data/inventory.ts';
import { prune } from '../data/prune.ts';
import { restore } from '../data/restore.ts';
import { audit } from '../stock/audit.ts';
import type { Engine } from '../stock/engine.ts';
import { ALL } from '../stock/records.ts';
import { pages } from '../stock/stores/scans.ts';
import { timestampMs } from '../stock/text.ts';
import { ONLY_THE_OWNER, writeWhole } from './output.ts';
import { counted, EXIT_FAILED, withCount, withProgress } from './terminal.ts';

// The commands on a whole inventory, with their progress and their reports.

const A_DAY_MS = 86_400_000;

export const pruneTime: v.GenericSchema<string, number> = v.pipe(
  v.string(),
  v.transform((text) => text.replace(/^\d{4}-\d\d-\d\d$/, '$&T00:00:00Z')),
  timestampMs,
  v.check((atMs) => atMs <= Date.now() + A_DAY_MS, 'is more than a day ahead, and would remove everything'),
);

export async function auditInventory({ store }: Engine, inventory: string): Promise<void> {
  await requireInventory(store, inventory);
  const { items, orders, entries, drifts } = await audit(store, inventory, ({ sku, problem }) =>
    console.log(`${JSON.stringify(sku)}: ${problem}`),
  );
  const scope = [
    counted(items, 'item'),
    counted(orders, 'order'),
    counted(entries, 'ledger entry', 'ledger entries'),
  ];
  console.log(`Audited ${scope.join(', ')}: ${drifts === 0 ? 'no drift' : counted(drifts, 'drift')}.`);
  if (drifts > 0) process.exitCode = EXIT_FAILED;
}

export async function exportFile(
  stock: Engine,
  inventory: string,
  file: string,
  hasOrders?: boolean,
): Promise<void> {
  await requireInventory(stock.store, inventory);
  const table = hasOrders ? ORDER_LINES : ITEMS;
  await withCount('Rows exported', (add) =>
    writeWhole(file, async (write) => {
      await write(csvHeader(table));
      for await (const rows of table.rows(stock.reader(inventory))) {
        await write(csvRows(table, rows));
        add(rows.length);
      }
    }),
  );
}

export async function dumpFile({ store }: Engine, inventory: string, file: string): Promise<void> {
  await requireInventory(store, inventory);
  const records = await withCount('Records dumped', (add) =>
    writeWhole(file, (write) => dump(store, inventory, write, add), ONLY_THE_OWNER),
  );
  if (file !== '-') console.log(`Dumped ${counted(records, 'record')} of ${JSON.stringify(inventory)}.`);
}

export async function restoreFile({ store }: Engine, file: string, inventory?: string): Promise<void> {
  const size = await sizeOf(file);
  let records = 0;
  const header = await withProgress('Checking', size, (advanceTo) =>
    readDump(file, advanceTo, () => void records++),
  );
  const name = inventory ?? header.inventory;
  await withProgress('Restoring', size, (advanceTo) => restore(store, name, { file, header }, advanceTo));
  console.log(`Restored ${counted(records, 'record')} into ${JSON.stringify(name)}.`);
}

export async function pruneInventory(stock: Engine, inventory: string, beforeMs: number): Promise<void> {
  const { store } = stock;
  await requireInventory(store, inventory);
  while ((await stock.run(inventory, 'releaseHolds', { skus: [ALL] })).more);
  const removed = { orders: 0, entries: 0, events: 0 };
  await withCount('Records pruned', (add) =>
    prune({
      store,
      inventory,
      beforeMs,
      onRemoved(kind, count) {
        removed[kind] += count;
        add(count);
      },
    }),
  );
  const { orders, entries, events } = removed;
  console.log(
    `Pruned ${counted(orders, 'order')}, ${counted(entries, 'ledger entry', 'ledger entries')} and ${counted(events, 'event')}.`,
  );
}

export async function listInventories({ store }: Engine): Promise<void> {
  for await (const names of pages<string>((last = '') => store.inventories(last, 10_000)))
    console.log(names.join('\n'));
}

export async function removeInventory({ store }: Engine, inventory: string, isSure?: boolean): Promise<void> {
  await requireInventory(store, inventory);
  const name = JSON.stringify(inventory);
  if (!isSure)
    throw new InventoryError(`This deletes all items, orders and history of ${name}. Pass --yes to go on.`);
  await withCount('Records deleted', (add) => deleteInventory(store, inventory, add));
  console.log(`Deleted ${name}.`);
}
