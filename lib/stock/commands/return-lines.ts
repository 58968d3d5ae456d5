import * as v from 'valibot';
import { write } from '../command.ts';
import { refusal } from '../errors.ts';
import { orderSchema } from '../records.ts';
import { changeOrder, kept, linesSchema, mergeLines, readsOfOrder } from '../rules/orders.ts';

export const returnLines = write({
  routeKey: 'POST /orders/{id}/returns',
  summary: 'Restock part of a sale',
  role: 'admin',
  fields: v.strictObject({ lines: linesSchema }),
  result: orderSchema,
  reads: readsOfOrder,
  rule(draft, { id, lines }) {
    const order = draft.order(id);
    if (order.status !== 'confirmed') {
      throw refusal(
        'invalid-transition',
        `Only a confirmed order takes returns, and this one is ${order.status}`,
      );
    }
    const returns = mergeLines(lines);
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
    return changeOrder(draft, { ...order, lines: updatedLines }, ({ sku }) => {
      const quantity = returns.get(sku);
      return quantity ? { type: 'return', available: quantity, sold: -quantity } : undefined;
    });
  },
});
