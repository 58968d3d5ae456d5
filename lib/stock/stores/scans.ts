import type { StoredEntry, StoredItem, StoredOrder } from '../records.ts';
import { SCAN_PAGE, type StoredBatch, type StoreReads, type VersionRange } from './store.ts';

// Every record of a kind, a page at a time.

const ITEM_PAGE = 1000;
const ENTRY_PAGE = 2000;

/** Yields pages until one is empty. `page` is given the last record so far. */
export async function* pages<Entry>(page: (last?: Entry) => Promise<Entry[]>): AsyncGenerator<Entry[]> {
  for (let entries = await page(); entries.length > 0; entries = await page(entries.at(-1))) yield entries;
}

export const allItems = (store: StoreReads, inventory: string): AsyncGenerator<StoredItem[]> =>
  pages((last) => store.items(inventory, last?.sku ?? '', ITEM_PAGE));

export const allOrders = (store: StoreReads, inventory: string): AsyncGenerator<StoredOrder[]> =>
  pages((last) => store.orders(inventory, last?.id ?? '', SCAN_PAGE));

export const allEvents = (store: StoreReads, inventory: string): AsyncGenerator<StoredBatch[]> =>
  pages((batch) => store.events(inventory, (batch?.last ?? 0) + 1, (batch?.last ?? 0) + SCAN_PAGE));

/** The entries in these ranges, however long or short they are. */
export async function* allEntries(
  store: StoreReads,
  inventory: string,
  ranges: VersionRange[],
): AsyncGenerator<StoredEntry[]> {
  let request: VersionRange[] = [];
  let size = 0;
  for (const range of ranges) {
    for (let { from } = range; from <= range.to; from += ENTRY_PAGE) {
      const to = Math.min(range.to, from + ENTRY_PAGE - 1);
      request.push({ sku: range.sku, from, to });
      size += to - from + 1;
      if (size < ENTRY_PAGE) continue;
      yield await store.ledger(inventory, request);
      [request, size] = [[], 0];
    }
  }
  if (request.length > 0) yield await store.ledger(inventory, request);
}
