import { ALL, type Scope, type StoredItem, scopeOf } from './records.ts';
import { type StoreReads, type VersionRange, wanting } from './stores/store.ts';

// What a prune leaves in place of the records that it removes. These are tallies, under names that no customer has.

/** How many commits have pruned the inventory. */
export const PRUNES: Scope = scopeOf(ALL, '\x02prunes');

export const prunedScopes = (sku: string): Record<keyof Pruned, Scope> => ({
  carriedVersion: scopeOf(sku, '\x02carried'),
  sold: scopeOf(sku, '\x02sold'),
  soldToCustomers: scopeOf(sku, '\x02tallied'),
});

export interface Pruned {
  /** The ledger entry that stands for itself and all before it, or 0. */
  carriedVersion: number;
  /** The units that the removed orders had bought. */
  sold: number;
  /** The part of them that is still in customers' tallies. */
  soldToCustomers: number;
}

export async function countPrunes(store: StoreReads, inventory: string): Promise<number> {
  return (await store.read(inventory, wanting({ tallies: new Set([PRUNES]) }))).tallies.get(PRUNES) ?? 0;
}

/** Returns a lookup for these SKUs. */
export async function readPruned(
  store: StoreReads,
  inventory: string,
  skus: string[],
): Promise<(sku: string) => Pruned> {
  const scopes = new Set(skus.flatMap((sku) => Object.values(prunedScopes(sku))));
  const { tallies } = await store.read(inventory, wanting({ tallies: scopes }));
  return (sku) => {
    const { carriedVersion, sold, soldToCustomers } = prunedScopes(sku);
    const count = (scope: Scope): number => tallies.get(scope) ?? 0;
    return {
      carriedVersion: count(carriedVersion),
      sold: count(sold),
      soldToCustomers: count(soldToCustomers),
    };
  };
}

/** The part of an item's ledger that is kept. */
export const keptEntries = ({ sku, version }: StoredItem, { carriedVersion }: Pruned): VersionRange => ({
  sku,
  from: Math.max(1, carriedVersion),
  to: version,
});
