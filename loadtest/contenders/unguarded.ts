import { memoryLocks } from '../../lib/lock/memory.ts';
import { createEngine, type Engine } from '../../lib/stock/engine.ts';
import { commitOf, type StockStore, wanting } from '../../lib/stock/stores/store.ts';

/** Wrong on purpose, to show that the chaos checker can fail: a stale decision overwrites whatever came since. */
export function unguarded({ store }: Engine): Engine {
  const commit: StockStore['commit'] = async (inventory, { expect, writes }) => {
    const { items } = await store.load(inventory, wanting({ items: new Set(expect.items.keys()) }));
    const missed = (sku: string): number => (items.get(sku)?.version ?? 0) - (expect.items.get(sku) ?? 0);
    for (const record of [...writes.items, ...writes.ledger]) record.version += missed(record.sku);
    const newOrders = new Map([...expect.orders].filter(([, version]) => version === 0));
    return store.commit(inventory, commitOf(writes, { orders: newOrders }));
  };
  return createEngine({ store: { ...store, commit }, backend: memoryLocks() });
}
