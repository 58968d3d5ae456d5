import { type Draft, NotLoaded } from '../draft.ts';
import { hasRunOut, type Scope, unitsOf } from '../records.ts';
import { EXPIRY_PAGE, type Snapshot } from '../stores/store.ts';
import { changeOrder } from './orders.ts';

/**
 * Puts the units of the snapshot's expired holds back on sale, until the draft costs `budget`. `searched`
 * are the scopes in which the snapshot looked for them.
 */
export function releaseExpiredHolds(
  draft: Draft,
  snapshot: Snapshot,
  searched: Set<Scope>,
  budget: number,
): void {
  const { expiry } = draft;
  // The index comes first, because a command may be waiting for just those holds.
  const left = new Set(snapshot.expiredHolds.map(({ orderId }) => orderId));
  for (const [id, order] of snapshot.orders) if (hasRunOut(order, draft.nowMs)) left.add(id);

  for (const id of left) {
    if (draft.cost >= budget) break;
    if (!snapshot.orders.has(id)) continue;
    try {
      // Read through the draft, so that the guard also vouches for an order that is not what the index says.
      if (hasRunOut(draft.findOrder(id), draft.nowMs)) release(draft, id);
      left.delete(id);
    } catch (error) {
      if (error instanceof NotLoaded) break;
      for (const sku of unitsOf(snapshot.orders.get(id) ?? { lines: [] }).keys())
        expiry.failures.set(sku, error);
    }
  }

  if (snapshot.expiredHolds.length >= EXPIRY_PAGE) return;
  for (const scope of searched) expiry.clearedScopes.add(scope);
  for (const { scope, orderId } of snapshot.expiredHolds)
    if (left.has(orderId)) expiry.clearedScopes.delete(scope);
}

function release(draft: Draft, id: string): void {
  draft.atomically(() => changeOrder(draft, draft.order(id), 'expire'));
  draft.expiry.released++;
}
