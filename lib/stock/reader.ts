import { nowMs } from '../clock.ts';
import { unknownItem, unknownOrder } from './errors.ts';
import {
  ALL,
  hasRunOut,
  type OrderKey,
  type StoredEntry,
  type StoredItem,
  type StoredOrder,
  scopeOf,
} from './records.ts';
import { type Shelf, shelves } from './shelf.ts';
import { EXPIRY_PAGE, type StockStore, type VersionRange, wanting } from './stores/store.ts';

/** Reads from one inventory. They take no lock unless they find an expired hold, which they release first. */
export interface Reader {
  item(sku: string): Promise<StoredItem>;
  /** The map may have other items too. */
  items(skus: string[]): Promise<Map<string, StoredItem | undefined>>;
  itemsAfter(sku: string, limit: number): Promise<StoredItem[]>;
  shelf(skus: string[]): Promise<Shelf>;
  order(id: string): Promise<StoredOrder>;
  /** The orders that have any of `keys`, in the order of their ids. */
  ordersUnder(keys: OrderKey[], afterId: string, perRead: number): AsyncIterable<StoredOrder>;
  ledger(range: VersionRange): Promise<StoredEntry[]>;
}

export interface Released {
  released: number;
  more: boolean;
}

type Release = (inventory: string, which: { skus?: string[]; orderIds?: string[] }) => Promise<Released>;

/** How long a read goes on releasing a backlog of expired holds before it answers with what there is. */
const RELEASE_BUDGET_MS = 1000;
const MAX_SHARED_SKUS = 1000;

export function readersOf(store: StockStore, release: Release): (inventory: string) => Reader {
  const readItems = shared((inventory, skus) =>
    store.read(
      inventory,
      wanting({ items: skus, expiredHolds: new Set(Array.from(skus, (sku) => scopeOf(sku))) }),
    ),
  );
  const releaseOn = shared(async (inventory, skus) => {
    const untilMs = nowMs() + RELEASE_BUDGET_MS;
    while ((await release(inventory, { skus: [...skus] })).more && nowMs() < untilMs);
  });
  // A hold that cannot be released just now stays in the counts, which are true all the same.
  const tryToRelease = (inventory: string, skus: string[]): Promise<void> =>
    releaseOn(inventory, skus).catch(() => {});
  const shelfOf = shelves({
    items: readItems,
    orders: async (inventory, orders) => (await store.read(inventory, wanting({ orders }))).orders,
    release: tryToRelease,
  });

  return (inventory) => {
    const reader: Reader = {
      async item(sku) {
        const item = (await reader.items([sku])).get(sku);
        if (!item) throw unknownItem(inventory, sku);
        return item;
      },

      async items(skus) {
        const { items, expiredHolds } = await readItems(inventory, skus);
        if (expiredHolds.length === 0) return items;
        const scopes = new Set(expiredHolds.map(({ scope }) => scope));
        const mayBeMore = expiredHolds.length === EXPIRY_PAGE;
        const stale = skus.filter((sku) => items.get(sku)?.held && (mayBeMore || scopes.has(scopeOf(sku))));
        if (stale.length === 0) return items;
        await tryToRelease(inventory, stale);
        return (await readItems(inventory, skus)).items;
      },

      async itemsAfter(sku, limit) {
        const page = await store.items(inventory, sku, limit);
        const withHolds = page.filter(({ held }) => held > 0).map((item) => item.sku);
        const fresh = withHolds.length > 0 ? await reader.items(withHolds) : undefined;
        return page.map((item) => fresh?.get(item.sku) ?? item);
      },

      async order(id) {
        for (;;) {
          const snapshot = await store.read(inventory, wanting({ orders: new Set([id]) }));
          const order = snapshot.orders.get(id);
          if (!order) throw unknownOrder(inventory, id);
          if (!hasRunOut(order, snapshot.nowMs)) return order;
          await release(inventory, { orderIds: [id] });
        }
      },

      async *ordersUnder(keys, afterId, perRead) {
        const { expiredHolds } = await store.read(
          inventory,
          wanting({ expiredHolds: new Set([scopeOf(ALL)]) }),
        );
        if (expiredHolds.length > 0) await tryToRelease(inventory, [ALL]);
        for (let last = afterId; ; ) {
          const found = await Promise.all(keys.map((key) => store.findOrders(inventory, key, last, perRead)));
          const page = found
            .flat()
            .sort((a, b) => (a.id < b.id ? -1 : 1))
            .slice(0, perRead);
          // An order that changed its status between two searches is in both.
          for (const order of page) {
            if (order.id !== last) yield order;
            last = order.id;
          }
          if (page.length < perRead) return;
        }
      },

      shelf: (skus) => shelfOf(inventory, skus),
      ledger: (range) => store.ledger(inventory, [range]),
    };
    return reader;
  };
}

interface Batch<Result> {
  skus: Set<string>;
  isOpen: boolean;
  result: Promise<Result>;
}

/** Runs `work` once at a time for each inventory. All who arrive meanwhile share its next run. */
function shared<Result>(
  work: (inventory: string, skus: Set<string>) => Promise<Result>,
): (inventory: string, skus: string[]) => Promise<Result> {
  const latest = new Map<string, Batch<Result>>();

  function openBatch(inventory: string): Batch<Result> {
    const batch: Batch<Result> = {
      skus: new Set(),
      isOpen: true,
      result: Promise.allSettled([latest.get(inventory)?.result])
        .then(() => {
          batch.isOpen = false;
          return work(inventory, batch.skus);
        })
        .finally(() => latest.get(inventory) === batch && latest.delete(inventory)),
    };
    latest.set(inventory, batch);
    return batch;
  }

  return (inventory, skus) => {
    const last = latest.get(inventory);
    const batch = last?.isOpen && last.skus.size < MAX_SHARED_SKUS ? last : openBatch(inventory);
    for (const sku of skus) batch.skus.add(sku);
    return batch.result;
  };
}
