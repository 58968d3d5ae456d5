import * as v from 'valibot';
import { write } from '../command.ts';
import { refusal } from '../errors.ts';
import { orderSchema, orderView, unitsOf } from '../records.ts';
import { obstacleTo, refuseIf, shortfall } from '../rules/obstacles.ts';
import { changeOrder, holdExpired, readsOfOrder } from '../rules/orders.ts';

export const confirm = write({
  routeKey: 'POST /orders/{id}/confirm',
  operationId: 'confirmOrder',
  summary: 'Turn a hold into a sale',
  role: 'checkout',
  fields: v.optional(
    v.strictObject({
      ifExpired: v.optional(v.picklist(['refuse', 'reacquire'], 'must be "refuse" or "reacquire"')),
    }),
    {},
  ),
  result: orderSchema,
  reads: readsOfOrder,
  rule(draft, { id, ifExpired }) {
    const order = draft.order(id);
    if (order.status === 'confirmed') return orderView(order);
    if (order.status === 'cancelled')
      throw refusal('invalid-transition', 'A cancelled order cannot be confirmed');
    if (order.status === 'expired' && ifExpired !== 'reacquire') throw holdExpired(order);

    // A hold whose time is up may not have given its units back yet.
    const hasUnits = draft.findOrder(id)?.status === 'held';
    const units = unitsOf(order);
    refuseIf(draft, hasUnits ? shortfall(draft, units) : obstacleTo(draft, units, order.customer));
    return changeOrder(draft, { ...order, status: 'confirmed' }, hasUnits ? 'confirm' : 'reacquire');
  },
});
