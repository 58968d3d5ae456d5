import type { Rule } from '../command.ts';
import type { Released } from '../reader.ts';
import { scopeOf } from '../records.ts';

/**
 * Releases a commit's worth of the expired holds on these SKUs, where `ALL` is every SKU, or among these
 * orders. Every commit starts by releasing the expired holds that were loaded, so this only has them loaded.
 */
export const releaseHolds: Rule<{ skus?: string[]; orderIds?: string[] }, Released> = {
  reads: ({ skus = [], orderIds }) => ({ expiredHolds: skus.map((sku) => scopeOf(sku)), orderIds }),
  rule(draft, { skus = [] }) {
    const { released, failures } = draft.expiry;
    const [failure] = failures.values();
    if (failure && released === 0) throw failure;
    return { released, more: !skus.every((sku) => draft.hasNoExpiredHolds(scopeOf(sku))) };
  },
};
