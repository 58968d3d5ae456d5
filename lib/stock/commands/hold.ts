import * as v from 'valibot';
import { write } from '../command.ts';
import { orderSchema } from '../records.ts';
import { readsOfCart } from '../rules/cart.ts';
import { cartFields, placeOrder, ttlField } from '../rules/orders.ts';

export const hold = write({
  routeKey: 'POST /holds',
  operationId: 'holdStock',
  summary: 'Set stock aside while the buyer pays',
  role: 'checkout',
  fields: v.strictObject({ ...cartFields, ttlSeconds: v.optional(ttlField, 600) }),
  result: orderSchema,
  status: 201,
  isPurchase: true,
  reads: readsOfCart,
  rule: placeOrder,
});
