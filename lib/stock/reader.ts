import { nowMs } from '../clock.ts';
import { unknownItem, unknownOrder } from './errors.ts';
import { type Feed, feedOf } from './feed.ts';
import { readPruned } from './pruned.ts';
import {
  ALL,
  hasRunOut,
  type OrderKey,
  type StoredEntry,
  type StoredItem,
  type StoredOrder,
  scopeOf,
} from './records.ts';
import { shared } from './shared-reads.ts';
import { type Shelf, shelves } from './shelf.ts';
import { byBytes, EXPIRY_PAGE, type StockStore, type VersionRange, wanting } from './stores/store.ts';

/** Reads from one inventory. They take no lock unless they find an expired hold, which they release first. */
export interface Reader {
  item(sku: string): Promise<StoredItem>;
  /** The map may have other items too. */
  items(skus: string[]): Promise<Map<string, StoredItem | undefined>>;
  itemsAfter(sku: string, limit: number, prefix?: string): Promise<StoredItem[]>;
  shelf(skus: string[]): Promise<Shelf>;
  order(id: string): Promise<StoredOrder>;
  /** All of them or those under `key`, in the order of their ids. */
  ordersAfter(id: string, perRead: number, key?: OrderKey): AsyncIterable<StoredOrder>;
  ledger(range: VersionRange): Promise<StoredEntry[]>;
  /** The version of the oldest entry that a prune has left. */
  firstEntry(sku: string): Promise<number>;
  feed: Feed;
  inventoriesAfter: StockStore['inventories'];
}

export interface Released {
  released: number;
  more: boolean;
}

type Release = (inventory: string, which: { skus?: string[]; orderIds?: string[] }) => Promise<Released>;

/** How long a read goes on releasing a backlog of expired holds before it answers with what there is. */
const RELEASE_BUDGET_MS = 1000;
/** So that a small page gets past a long run of deleted items quickly. */
const MIN_ITEM_READ = 100;

export function readersOf(store: StockStore, release: Release): (inventory: string) => Reader {
  const readItems = shared(async (inventory, skus) => {
    const expiredHolds = new Set(Array.from(skus, (sku) => scopeOf(sku)));
    const snapshot = await store.read(inventory, wanting({ items: skus, expiredHolds }));
    for (const [sku, item] of snapshot.items) if (item?.deleted) snapshot.items.set(sku, undefined);
    return snapshot;
  });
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

      async itemsAfter(sku, limit, prefix = '') {
        const isBeforePrefix = byBytes(sku, prefix) < 0;
        const exact = isBeforePrefix ? (await readItems(inventory, [prefix])).items.get(prefix) : undefined;
        const page = exact ? [exact] : [];
        for (let last = isBeforePrefix ? prefix : sku; page.length < limit; ) {
          const found = await store.items(inventory, last, Math.max(limit, MIN_ITEM_READ));
          const matching = found.filter((item) => item.sku.startsWith(prefix));
          page.push(...matching.filter(({ deleted }) => !deleted).slice(0, limit - page.length));
          if (matching.length < Math.max(limit, MIN_ITEM_READ)) break;
          last = (matching.at(-1) as StoredItem).sku;
        }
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

      async *ordersAfter(id, perRead, key) {
        const { expiredHolds } = await store.read(
          inventory,
          wanting({ expiredHolds: new Set([scopeOf(ALL)]) }),
        );
        if (expiredHolds.length > 0) await tryToRelease(inventory, [ALL]);
        for (let last = id; ; ) {
          const page = await store.orders(inventory, last, perRead, key);
          yield* page;
          if (page.length < perRead) return;
          last = (page.at(-1) as StoredOrder).id;
        }
      },

      shelf: (skus) => shelfOf(inventory, skus),
      ledger: (range) => store.ledger(inventory, [range]),
      firstEntry: async (sku) => (await readPruned(store, inventory, [sku]))(sku).carriedVersion || 1,
      feed: feedOf(store, inventory),
      inventoriesAfter: store.inventories,
    };
    return reader;
  };
}
