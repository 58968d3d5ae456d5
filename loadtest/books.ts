import { memoryLocks } from '../lib/lock/memory.ts';
import type { Service } from '../lib/service/service.ts';
import { audit } from '../lib/stock/audit.ts';
import type { ImportRow } from '../lib/stock/commands/import-rows.ts';
import { createEngine, type Engine } from '../lib/stock/engine.ts';
import { allItems } from '../lib/stock/stores/scans.ts';
import type { StockStore } from '../lib/stock/stores/store.ts';

export async function stockUp({ stock }: Service, inventory: string, rows: ImportRow[]): Promise<void> {
  for (let from = 0; from < rows.length; from += 1000) {
    await stock.run(inventory, 'importRows', { importId: 'loadtest', rows: rows.slice(from, from + 1000) });
  }
}

const AN_HOUR_MS = 3600_000;

/** An engine that lives an hour ago and releases nothing, so that short holds pile up already expired. */
export function inThePast({ store }: Engine): Engine {
  const past: StockStore = {
    ...store,
    async load(inventory, wanted) {
      const snapshot = await store.load(inventory, { ...wanted, expiredHolds: new Set() });
      return { ...snapshot, nowMs: snapshot.nowMs - AN_HOUR_MS };
    },
    commit: (inventory, { expect, writes }) =>
      store.commit(inventory, { writes, expect: { ...expect, untilMs: expect.untilMs + AN_HOUR_MS } }),
  };
  return createEngine({ store: past, backend: memoryLocks() });
}

/** Where the store disagrees with itself, or with the units that buyers were told they got. */
export async function discrepancies(
  { stock: { store } }: Service,
  inventories: string[],
  unitsSold: number,
): Promise<string[]> {
  const found: string[] = [];
  let sold = 0;
  for (const inventory of inventories) {
    await audit(store, inventory, ({ sku, problem }) => found.push(`${sku}: ${problem}`));
    for await (const items of allItems(store, inventory)) {
      for (const item of items) sold += item.sold;
    }
  }
  if (sold !== unitsSold)
    found.push(`buyers were promised ${unitsSold} units, but the store has sold ${sold}`);
  return found;
}
