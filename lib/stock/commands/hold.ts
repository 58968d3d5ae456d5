import * as v from 'valibot';
import { write } from '../command.ts';
import { orderSchema } from '../records.ts';
import { cartFields, placeOrder, readsOfCart } from '../rules/orders.ts';
import { wholeNumber } from '../text.ts';

export const hold = write({
  routeKey: 'POST /holds',
  operationId: 'holdStock',
  summary: 'Set stock aside while the buyer pays',
  role: 'checkout',
  fields: v.strictObject({ ...cartFields, ttlSeconds: v.optional(wholeNumber(1, 86_400), 600) }),
  result: orderSchema,
  status: 201,
  isPurchase: true,
  reads: readsOfCart,
  rule: placeOrder,
});
