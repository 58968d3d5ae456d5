import { invalid } from './errors.ts';
import { type Line, mergeLines, type StoredItem } from './records.ts';

// Selling an item also sells what it takes, and what those take.

export const MAX_DEPTH = 3;

export type TakesOf = (sku: string) => Line[];

/** These SKUs and all that they take. It stops soon after it has more than `limit`. */
export function reachedBy(skus: string[], takesOf: TakesOf, limit = Number.POSITIVE_INFINITY): Set<string> {
  const reached = new Set(skus);
  for (const sku of reached) {
    if (reached.size > limit) break;
    for (const taken of takesOf(sku)) reached.add(taken.sku);
  }
  return reached;
}

export const takesIn =
  (items: Map<string, StoredItem | undefined>): TakesOf =>
  (sku) =>
    items.get(sku)?.takes ?? [];

/** The end of every chain that starts at `trail`'s last item, with the units of it that one unit takes. */
export function chainsFrom(trail: string[], takesOf: TakesOf): (Line & { length: number })[] {
  return takesOf(trail.at(-1) as string).flatMap(({ sku, quantity }) => {
    const longer = [...trail, sku];
    const shown = (): string => longer.map((each) => `"${each}"`).join(' takes ');
    if (trail.includes(sku)) throw invalid('takes', `would make a cycle: ${shown()}`);
    if (trail.length > MAX_DEPTH)
      throw invalid('takes', `would go more than ${MAX_DEPTH} levels deep: ${shown()}`);
    const below = chainsFrom(longer, takesOf).map((end) => ({ ...end, quantity: end.quantity * quantity }));
    return [{ sku, quantity, length: trail.length }, ...below];
  });
}

/** All that one unit of `sku` takes. */
export const partsOf = (sku: string, takesOf: TakesOf): Line[] => mergeLines(chainsFrom([sku], takesOf));

/** How many units with these parts the stock allows, or null if nothing bounds that. */
export function sellable(sku: string, parts: Line[], itemOf: (sku: string) => StoredItem): number | null {
  let most = Number.POSITIVE_INFINITY;
  for (const part of [{ sku, quantity: 1 }, ...parts]) {
    const { unlimited, available } = itemOf(part.sku);
    if (!unlimited) most = Math.min(most, Math.max(0, Math.floor(available / part.quantity)));
  }
  return Number.isFinite(most) ? most : null;
}
