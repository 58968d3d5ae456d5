import * as v from 'valibot';
import { write } from '../command.ts';
import { orderSchema } from '../records.ts';
import { readsOfCart } from '../rules/cart.ts';
import { cartFields, placeOrder } from '../rules/orders.ts';

export const deduct = write({
  routeKey: 'POST /deduct-stock',
  operationId: 'deductStock',
  summary: 'Sell all of the lines, or none',
  role: 'checkout',
  fields: v.strictObject(cartFields),
  result: orderSchema,
  status: 201,
  isPurchase: true,
  reads: readsOfCart,
  rule: placeOrder,
});
