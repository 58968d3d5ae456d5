import * as v from 'valibot';
import { write } from '../command.ts';
import { refusal } from '../errors.ts';
import { kept, lineSchema, mergeLines, orderSchema } from '../records.ts';
import { listOf } from '../rules/cart.ts';
import { changeOrder, readsOfOrder } from '../rules/orders.ts';

export const returnLines = write({
  routeKey: 'POST /orders/{id}/returns',
  summary: 'Take back part of a sale, to restock it or to write it off',
  role: 'admin',
  fields: v.strictObject({
    lines: listOf(lineSchema),
    restock: v.optional(v.boolean('must be true or false')),
  }),
  result: orderSchema,
  reads: readsOfOrder,
  rule(draft, { id, lines, restock = true }) {
    const order = draft.order(id);
    if (order.status !== 'confirmed') {
      throw refusal(
        'invalid-transition',
        `Only a confirmed order takes returns, and this one is ${order.status}`,
      );
    }
    const returns = new Map(mergeLines(lines).map(({ sku, quantity }) => [sku, quantity]));
    for (const [sku, quantity] of returns) {
      const line = order.lines.find((candidate) => candidate.sku === sku);
      const returnable = line ? kept(line) : 0;
      if (quantity > returnable) {
        throw refusal('invalid-transition', `The order has ${returnable} of "${sku}" left to return`, {
          sku,
        });
      }
    }
    const updatedLines = order.lines.map((line) => {
      const quantity = returns.get(line.sku);
      return quantity ? { ...line, returned: (line.returned ?? 0) + quantity } : line;
    });
    return changeOrder(draft, { ...order, lines: updatedLines }, restock ? 'return' : 'write-off');
  },
});
