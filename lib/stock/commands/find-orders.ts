import * as v from 'valibot';
import { read } from '../command.ts';
import { ORDER_INDEXES, type Order, type OrderKey, orderSchema, orderView, STATUSES } from '../records.ts';
import { ownerFields } from '../rules/orders.ts';
import { cursorField, LINES_PER_PAGE, limitField, nextCursorField } from '../rules/pages.ts';

const ORDERS_PER_READ = 100;

export const findOrders = read({
  routeKey: 'GET /orders',
  summary: 'Find orders by reference, customer and status, oldest first',
  role: 'admin',
  fields: v.optional(
    v.strictObject({
      ...ownerFields,
      status: v.optional(v.picklist(STATUSES, `must be one of ${STATUSES.join(', ')}`)),
      limit: limitField,
      cursor: cursorField(/^[\w-]{1,36}$/),
    }),
    {},
  ),
  result: v.pipe(
    v.strictObject({ orders: v.array(orderSchema), nextCursor: nextCursorField }),
    v.title('OrderPage'),
  ),
  async answer(reader, { cursor = '', limit, ...wanted }) {
    const keys = ORDER_INDEXES.flatMap((index): OrderKey[] =>
      wanted[index] ? [[index, wanted[index]]] : [],
    );
    const orders: Order[] = [];
    let lines = 0;
    for await (const order of reader.ordersAfter(cursor, Math.min(limit + 1, ORDERS_PER_READ), keys[0])) {
      if (keys.some(([index, value]) => order[index] !== value)) continue;
      if (orders.length === limit || lines >= LINES_PER_PAGE)
        return { orders, nextCursor: orders.at(-1)?.id ?? null };
      orders.push(orderView(order));
      lines += order.lines.length;
    }
    return { orders, nextCursor: null };
  },
});
