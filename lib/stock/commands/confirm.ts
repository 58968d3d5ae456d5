import { NO_FIELDS, write } from '../command.ts';
import { refusal } from '../errors.ts';
import { orderSchema, orderView } from '../records.ts';
import { changeOrder, holdExpired, readsOfOrder } from '../rules/orders.ts';

export const confirm = write({
  routeKey: 'POST /orders/{id}/confirm',
  operationId: 'confirmOrder',
  summary: 'Turn a hold into a sale',
  role: 'checkout',
  fields: NO_FIELDS,
  result: orderSchema,
  reads: readsOfOrder,
  rule(draft, { id }) {
    const order = draft.order(id);
    if (order.status === 'confirmed') return orderView(order);
    if (order.status === 'expired') throw holdExpired(order);
    if (order.status === 'cancelled')
      throw refusal('invalid-transition', 'A cancelled order cannot be confirmed');
    return changeOrder(draft, { ...order, status: 'confirmed' }, ({ quantity }) => ({
      type: 'confirm',
      held: -quantity,
      sold: quantity,
    }));
  },
});
