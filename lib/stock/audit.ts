import { DerivedRecords } from './audit-derived.ts';
import { inventoryClosed } from './errors.ts';
import { countPrunes, keptEntries, type Pruned, readPruned } from './pruned.ts';
import {
  COUNTS,
  type Counts,
  type StoredEntry,
  type StoredItem,
  type StoredOrder,
  unitsOf,
  versionsOf,
} from './records.ts';
import { allEntries, allItems, allOrders } from './stores/scans.ts';
import type { StockStore } from './stores/store.ts';

export interface Drift {
  sku: string;
  problem: string;
}

export interface AuditTotals {
  items: number;
  orders: number;
  entries: number;
  drifts: number;
}

/** What an item's orders add up to. `recent` has the line versions that are newer than the audit's start. */
interface OrderSums {
  held: number;
  sold: number;
  recent?: Map<string, number>;
}

interface Recount {
  item: StoredItem;
  pruned: Pruned;
  entries: number;
  ledger: Counts;
  /** The ledger, without the entries that came too late for the scan of orders. */
  asOrdersWereRead: { held: number; sold: number };
}

/**
 * Recomputes each item from its ledger and its orders, and the tallies and the index of holds from the orders.
 * It needs no snapshot and no lock: the ledger only grows, and an order records which entries it reflects, so
 * whatever changed meanwhile is told apart.
 */
export async function audit(
  store: StockStore,
  inventory: string,
  onDrift: (drift: Drift) => void,
): Promise<AuditTotals> {
  const totals: AuditTotals = { items: 0, orders: 0, entries: 0, drifts: 0 };
  const prunes = await countPrunes(store, inventory);
  const prunedOf = (items: StoredItem[]): ReturnType<typeof readPruned> =>
    readPruned(store, inventory, prunes > 0 ? items.map(({ sku }) => sku) : []);
  async function report(drifts: Drift[]): Promise<void> {
    if (drifts.length === 0) return;
    // Unlike a sale, these remove records, which would look like drift.
    if ((await store.state(inventory)).task) throw inventoryClosed();
    if ((await countPrunes(store, inventory)) !== prunes)
      throw new Error('A prune ran meanwhile; audit again');
    totals.drifts += drifts.length;
    for (const drift of drifts) onDrift(drift);
  }

  const startVersions = new Map<string, number>();
  const derived = new DerivedRecords(store, inventory);
  for await (const items of allItems(store, inventory)) {
    const pruned = await prunedOf(items);
    for (const { sku, version } of items) {
      startVersions.set(sku, version);
      derived.expectPruned(sku, pruned(sku).soldToCustomers);
    }
  }

  const orderSums = new Map<string, OrderSums>();
  for await (const orders of allOrders(store, inventory)) {
    totals.orders += orders.length;
    for (const order of orders) {
      addOrder(orderSums, order, startVersions);
      derived.expect(order);
    }
  }
  await derived.compare();

  for await (const items of allItems(store, inventory)) {
    const pruned = await prunedOf(items);
    const recounts = new Map(items.map((item) => [item.sku, emptyRecount(item, pruned(item.sku))]));
    const ranges = items.map((item) => keptEntries(item, pruned(item.sku)));
    for await (const entries of allEntries(store, inventory, ranges)) {
      for (const entry of entries) {
        const startVersion = startVersions.get(entry.sku) ?? 0;
        if (entry.orderId && entry.version > startVersion) derived.excuse(entry.orderId, entry.sku);
        const seenUpTo = orderSums.get(entry.sku)?.recent?.get(entry.orderId ?? '') ?? startVersion;
        addEntry(recounts.get(entry.sku) as Recount, entry, seenUpTo);
      }
    }
    for (const [sku, recount] of recounts) {
      await report(Array.from(problemsOf(recount, orderSums.get(sku)), (problem) => ({ sku, problem })));
      orderSums.delete(sku);
      totals.items++;
      totals.entries += recount.entries;
    }
  }
  await report(
    Array.from(orderSums.keys(), (sku) => ({ sku, problem: 'orders name it, but the item is missing' })),
  );
  await report(await derived.drifts());
  return totals;
}

function addOrder(
  orderSums: Map<string, OrderSums>,
  order: StoredOrder,
  startVersions: Map<string, number>,
): void {
  const units = unitsOf(order);
  for (const [sku, version] of versionsOf(order)) {
    const sums = orderSums.get(sku) ?? { held: 0, sold: 0 };
    orderSums.set(sku, sums);
    if (order.status === 'held') sums.held += units.get(sku) ?? 0;
    if (order.status === 'confirmed') sums.sold += units.get(sku) ?? 0;
    if (version > (startVersions.get(sku) ?? 0)) {
      sums.recent ??= new Map();
      sums.recent.set(order.id, version);
    }
  }
}

const emptyRecount = (item: StoredItem, pruned: Pruned): Recount => ({
  item,
  pruned,
  entries: 0,
  ledger: { available: 0, held: 0, sold: 0 },
  asOrdersWereRead: { held: 0, sold: 0 },
});

function addEntry(recount: Recount, entry: StoredEntry, seenUpTo: number): void {
  recount.entries++;
  recount.ledger.available += entry.availableDelta;
  recount.ledger.held += entry.heldDelta;
  recount.ledger.sold += entry.soldDelta;
  if (entry.version > seenUpTo) return;
  recount.asOrdersWereRead.held += entry.heldDelta;
  recount.asOrdersWereRead.sold += entry.soldDelta;
}

function* problemsOf(
  { item, pruned, entries, ledger, asOrdersWereRead }: Recount,
  orders?: OrderSums,
): Generator<string> {
  const kept = item.version - keptEntries(item, pruned).from + 1;
  if (entries !== kept) yield `the ledger has ${entries} of its ${kept} entries`;
  for (const count of COUNTS) {
    if (item[count] + (count === 'available' ? Math.max(0, item.held) : 0) < 0) yield `${count} is negative`;
    if (item[count] !== ledger[count])
      yield `${count} is ${item[count]}, but the ledger adds up to ${ledger[count]}`;
  }
  for (const count of ['held', 'sold'] as const) {
    const fromOrders = (orders?.[count] ?? 0) + (count === 'sold' ? pruned.sold : 0);
    if (fromOrders !== asOrdersWereRead[count]) {
      yield `${count} is ${fromOrders} by the orders, but ${asOrdersWereRead[count]} by the ledger`;
    }
  }
}
