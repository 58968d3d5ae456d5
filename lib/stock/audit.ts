import { DerivedRecords } from './audit-derived.ts';
import {
  COUNTS,
  type Counts,
  type StoredEntry,
  type StoredItem,
  type StoredOrder,
  unitsOf,
  versionsOf,
} from './records.ts';
import { pages, type StockStore, type VersionRange } from './stores/store.ts';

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

const ITEM_PAGE = 1000;
const ENTRY_PAGE = 10_000;

/** What an item's orders add up to. `recent` has the line versions that are newer than the audit's start. */
interface OrderSums {
  held: number;
  sold: number;
  recent?: Map<string, number>;
}

interface Recount {
  item: StoredItem;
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
  const report = (sku: string, problem: string): void => {
    totals.drifts++;
    onDrift({ sku, problem });
  };
  const allItems = (): AsyncGenerator<StoredItem[]> =>
    pages((last) => store.items(inventory, last?.sku ?? '', ITEM_PAGE));

  const startVersions = new Map<string, number>();
  for await (const items of allItems()) for (const { sku, version } of items) startVersions.set(sku, version);

  const orderSums = new Map<string, OrderSums>();
  const derived = new DerivedRecords(store, inventory);
  for await (const orders of store.orders(inventory)) {
    totals.orders += orders.length;
    for (const order of orders) {
      addOrder(orderSums, order, startVersions);
      derived.expect(order);
    }
  }
  await derived.compare();

  for await (const items of allItems()) {
    const recounts = new Map(items.map((item) => [item.sku, emptyRecount(item)]));
    for (const ranges of ledgerPages(items)) {
      for (const entry of await store.ledger(inventory, ranges)) {
        const startVersion = startVersions.get(entry.sku) ?? 0;
        if (entry.orderId && entry.version > startVersion) derived.excuse(entry.orderId);
        const seenUpTo = orderSums.get(entry.sku)?.recent?.get(entry.orderId ?? '') ?? startVersion;
        addEntry(recounts.get(entry.sku) as Recount, entry, seenUpTo);
      }
    }
    for (const [sku, recount] of recounts) {
      for (const problem of problemsOf(recount, orderSums.get(sku))) report(sku, problem);
      orderSums.delete(sku);
      totals.items++;
      totals.entries += recount.entries;
    }
  }
  for (const sku of orderSums.keys()) report(sku, 'orders name it, but the item is missing');
  for (const { sku, problem } of await derived.drifts()) report(sku, problem);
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

const emptyRecount = (item: StoredItem): Recount => ({
  item,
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
  { item, entries, ledger, asOrdersWereRead }: Recount,
  orders?: OrderSums,
): Generator<string> {
  if (entries !== item.version) yield `the ledger has ${entries} of its ${item.version} entries`;
  for (const count of COUNTS) {
    if (item[count] + (count === 'available' ? Math.max(0, item.held) : 0) < 0) yield `${count} is negative`;
    if (item[count] !== ledger[count])
      yield `${count} is ${item[count]}, but the ledger adds up to ${ledger[count]}`;
  }
  for (const count of ['held', 'sold'] as const) {
    const fromOrders = orders?.[count] ?? 0;
    if (fromOrders !== asOrdersWereRead[count]) {
      yield `${count} is ${fromOrders} by the orders, but ${asOrdersWereRead[count]} by the ledger`;
    }
  }
}

/** All entries of `items`, cut into requests of about `ENTRY_PAGE` entries. */
function* ledgerPages(items: StoredItem[]): Generator<VersionRange[]> {
  let ranges: VersionRange[] = [];
  let size = 0;
  for (const { sku, version } of items) {
    for (let from = 1; from <= version; from += ENTRY_PAGE) {
      const to = Math.min(version, from + ENTRY_PAGE - 1);
      ranges.push({ sku, from, to });
      size += to - from + 1;
      if (size < ENTRY_PAGE) continue;
      yield ranges;
      ranges = [];
      size = 0;
    }
  }
  if (ranges.length > 0) yield ranges;
}
