import { type Action, type Command, type Outcome, type RefusalCode, refuse } from '../model.ts';
import type { Changes, Snapshot } from '../store.ts';
import { Draft } from './draft.ts';
import { adjustItem, configureItem, importRows, setItem, unknownItem } from './items.ts';
import { cancelOrder, confirmOrder, expireHolds, placeOrder, returnLines } from './orders.ts';

export interface Decision {
  changes: Changes;
  /** One per command. A gap means: commit, load the next page of expired holds, and ask again. */
  outcomes: (Outcome | undefined)[];
}

export interface Expiry {
  expired: number;
  more: boolean;
}

/** Refusals that say the request is wrong, so its key stays free for the corrected one. */
const NOT_STORED: RefusalCode[] = ['invalid-request', 'unknown-item', 'unknown-order'];

/** All of the business rules: a pure function of the state, the commands in order, and the store's time. */
export function decide(snapshot: Snapshot, commands: Command[]): Decision {
  const draft = new Draft(snapshot);
  expireHolds(draft);
  const outcomes = commands.map((command) => applyOnce(draft, command));
  return { changes: draft.changes(), outcomes };
}

function applyOnce(draft: Draft, { action, receipt }: Command): Outcome | undefined {
  const earlier = receipt && draft.receipt(receipt.key);
  if (earlier) {
    if (earlier.fingerprint !== receipt.fingerprint) {
      return refuse('idempotency-mismatch', 'This Idempotency-Key was used for a different request');
    }
    return earlier.attempt === receipt.attempt ? earlier.outcome : { ...earlier.outcome, replayed: true };
  }
  const outcome = apply(draft, action);
  if (receipt && outcome && !('refusal' in outcome && NOT_STORED.includes(outcome.refusal.code))) {
    draft.saveReceipt(receipt.key, { fingerprint: receipt.fingerprint, attempt: receipt.attempt, outcome });
  }
  return outcome;
}

export const unknownOrder = (id: string): Outcome => refuse('unknown-order', `There is no order "${id}"`);

function apply(draft: Draft, action: Action): Outcome | undefined {
  switch (action.type) {
    case 'order':
      return placeOrder(draft, action);
    case 'confirm':
    case 'cancel':
    case 'return': {
      const order = draft.order(action.orderId);
      if (!order) return unknownOrder(action.orderId);
      if (action.type === 'return') return returnLines(draft, order, action.lines);
      return action.type === 'confirm' ? confirmOrder(draft, order) : cancelOrder(draft, order);
    }
    case 'set':
      return setItem(draft, action);
    case 'adjust':
    case 'configure': {
      const item = draft.item(action.sku);
      if (!item) return unknownItem(action.sku);
      if (action.type === 'configure') return configureItem(draft, item, action.settings);
      return adjustItem(draft, item, action.delta, action.reason);
    }
    case 'import':
      return importRows(draft, action);
    case 'expire':
      return {
        value: { expired: draft.expiredHolds, more: draft.snapshot.moreExpired.forSkus } satisfies Expiry,
      };
  }
}
