import { nowMs } from '../clock.ts';
import { unknownItem, unknownOrder } from './errors.ts';
import { hasRunOut, type StoredEntry, type StoredItem, type StoredOrder, scopeOf } from './records.ts';
import { EXPIRY_PAGE, type StockStore, type VersionRange, wanting } from './stores/store.ts';

/** Reads from one inventory. They take no lock unless they find an expired hold, which they release first. */
export interface Reader {
  item(sku: string): Promise<StoredItem>;
  /** The map may have other items too. */
  items(skus: string[]): Promise<Map<string, StoredItem | undefined>>;
  itemsAfter(sku: string, limit: number): Promise<StoredItem[]>;
  order(id: string): Promise<StoredOrder>;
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
        // A hold that cannot be released just now stays in the counts, which are true all the same.
        await releaseOn(inventory, stale).catch(() => {});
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
