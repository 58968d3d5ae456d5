import * as v from 'valibot';
import { write } from '../command.ts';
import { refusal } from '../errors.ts';
import { orderSchema, orderView } from '../records.ts';
import { changeOrder, holdExpired, readsOfOrder } from '../rules/orders.ts';

export const cancel = write({
  routeKey: 'POST /orders/{id}/cancel',
  operationId: 'cancelOrder',
  summary: 'Restock a hold, or what is left of a sale',
  role: 'checkout',
  fields: v.optional(
    v.strictObject({ from: v.optional(v.picklist(['held', 'confirmed'], 'must be "held" or "confirmed"')) }),
    {},
  ),
  result: orderSchema,
  reads: readsOfOrder,
  rule(draft, { id, from }) {
    const order = draft.order(id);
    const { status } = order;
    if (status === 'cancelled') return orderView(order);
    if (status === 'expired') throw holdExpired(order);
    // By default a "payment failed" that arrives after the confirm must not resell a paid unit.
    const placedAs = order.expiresAt ? 'held' : 'confirmed';
    if (status !== (from ?? placedAs)) {
      throw refusal(
        'invalid-transition',
        `The order is ${status}. To cancel it all the same, send {"from": "${status}"}`,
      );
    }
    return changeOrder(draft, { ...order, status: 'cancelled' }, 'cancel');
  },
});
