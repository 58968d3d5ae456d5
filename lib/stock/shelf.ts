import { type Line, scopeOf, unitsOf } from './records.ts';
import { EXPIRY_PAGE, type Snapshot } from './stores/store.ts';
import { reachedBy } from './takes.ts';

/** Some items and all that they take, with the units of expired holds counted as available. */
export type Shelf = Pick<Snapshot, 'items' | 'nowMs'>;

interface Reads {
  /** The items, and the holds on them that have expired. It may bring other items too. */
  items(inventory: string, skus: string[]): Promise<Snapshot>;
  orders(inventory: string, ids: Set<string>): Promise<Snapshot['orders']>;
  /** Releases the expired holds on these items, which takes the lock. */
  release(inventory: string, skus: string[]): Promise<void>;
}

const MAX_REMEMBERED_ITEMS = 10_000;

export function shelves(read: Reads): (inventory: string, skus: string[]) => Promise<Shelf> {
  /** What items took when they were last read, so that the next read can ask for all of it at once. */
  const remembered = new Map<string, Line[]>();

  async function readReached(inventory: string, skus: string[]): Promise<[string[], Snapshot]> {
    if (remembered.size > MAX_REMEMBERED_ITEMS) remembered.clear();
    let asked = [...reachedBy(skus, (sku) => remembered.get(scopeOf(sku, inventory)) ?? [])];
    for (;;) {
      const snapshot = await read.items(inventory, asked);
      const reached = reachedBy(skus, (sku) => {
        const takes = snapshot.items.get(sku)?.takes ?? [];
        if (takes.length > 0) remembered.set(scopeOf(sku, inventory), takes);
        return takes;
      });
      asked = [...reached];
      if (asked.every((sku) => snapshot.items.has(sku))) return [asked, snapshot];
    }
  }

  return async (inventory, skus) => {
    const [reached, { items, expiredHolds, nowMs }] = await readReached(inventory, skus);
    if (expiredHolds.length === 0) return { items, nowMs };
    if (expiredHolds.length >= EXPIRY_PAGE) {
      // They are too many to count on every read.
      await read.release(inventory, reached);
      return (await readReached(inventory, skus))[1];
    }

    const freed = new Map(items);
    for (const order of (
      await read.orders(inventory, new Set(expiredHolds.map(({ orderId }) => orderId)))
    ).values()) {
      for (const [sku, units] of order ? unitsOf(order) : []) {
        const item = freed.get(sku);
        if (item) freed.set(sku, { ...item, available: item.available + units });
      }
    }
    return { items: freed, nowMs };
  };
}
