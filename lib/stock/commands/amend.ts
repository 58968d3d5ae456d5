import * as v from 'valibot';
import { write } from '../command.ts';
import { refusal } from '../errors.ts';
import { isoTime, orderSchema } from '../records.ts';
import { cartLines, fillCart, readsOfCart } from '../rules/cart.ts';
import { changeOrder, holdExpired, MAX_HOLD_SECONDS, readsOfOrder, ttlField } from '../rules/orders.ts';

export const amend = write({
  routeKey: 'PATCH /orders/{id}',
  operationId: 'amendOrder',
  summary: "Replace a hold's lines, or restart its timer",
  role: 'checkout',
  fields: v.pipe(
    v.strictObject({ lines: v.optional(cartLines), ttlSeconds: v.optional(ttlField) }),
    v.minEntries(1, 'must have lines or ttlSeconds'),
  ),
  result: orderSchema,
  reads: (input) => ({ ...readsOfCart(input), ...readsOfOrder(input) }),
  rule(draft, { id, lines, ttlSeconds }) {
    const hold = draft.order(id);
    if (hold.status === 'expired') throw holdExpired(hold);
    if (hold.status !== 'held')
      throw refusal('invalid-transition', `Only a hold can be changed, and this order is ${hold.status}`);
    const latestMs = Date.parse(hold.createdAt) + MAX_HOLD_SECONDS * 1000;
    const expiresAt = ttlSeconds
      ? isoTime(Math.min(draft.nowMs + ttlSeconds * 1000, latestMs))
      : hold.expiresAt;
    return changeOrder(
      draft,
      { ...hold, expiresAt },
      'amend',
      lines && fillCart(draft, lines, hold.customer, hold),
    );
  },
});
