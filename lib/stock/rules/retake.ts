import type { Reads } from '../command.ts';
import type { Draft } from '../draft.ts';
import { invalid } from '../errors.ts';
import type { Line, StoredItem } from '../records.ts';
import { chainsFrom, MAX_DEPTH } from '../takes.ts';

// Changing what an item takes.

/**
 * For each length, a tally counts the chains of that length that end at an item. They tell an item how deep it
 * already lies.
 */
const CHAIN_TALLIES = Array.from({ length: MAX_DEPTH }, (_, index) => `\x01${index + 1}`);

/** For a command that sets these items, and may change what they take. */
export function readsOfSettings(items: { sku: string; takes?: Line[] | null }[]): Reads {
  const skus = items.flatMap(({ sku, takes }) => [sku, ...(takes ?? []).map((taken) => taken.sku)]);
  if (items.every(({ takes }) => takes === undefined)) return { skus };
  return { skus, customers: CHAIN_TALLIES, reach: Number.POSITIVE_INFINITY };
}

export const isTaken = (draft: Draft, sku: string): boolean =>
  draft.tally(sku, CHAIN_TALLIES[0] as string) > 0;

/** Comes before `item` is given `takes`. A refusal has changed nothing. */
export function retake(draft: Draft, { sku: root, takes: before }: StoredItem, takes: Line[]): void {
  const chainsWith = (own: Line[]): ReturnType<typeof chainsFrom> =>
    chainsFrom([root], (sku) => (sku === root ? own : draft.item(sku).takes));
  const [removed, added] = [chainsWith(before), chainsWith(takes)];
  const above = [1, ...CHAIN_TALLIES.map((name) => draft.tally(root, name))];
  const level = above.findLastIndex((count) => count > 0);
  if (added.some(({ length }) => level + length > MAX_DEPTH)) {
    throw invalid('takes', `would go more than ${MAX_DEPTH} levels deep, because other items take "${root}"`);
  }
  for (const [chains, sign] of [
    [removed, -1],
    [added, 1],
  ] as const) {
    for (const { sku, length } of chains) {
      for (const [lengthAbove, count] of above.entries()) {
        if (count > 0) draft.addToTally(sku, CHAIN_TALLIES[lengthAbove + length - 1] as string, sign * count);
      }
    }
  }
}
