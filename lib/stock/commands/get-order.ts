import { NO_FIELDS, read } from '../command.ts';
import { orderSchema, orderView } from '../records.ts';

export const getOrder = read({
  routeKey: 'GET /orders/{id}',
  summary: 'Read an order',
  role: 'checkout',
  fields: NO_FIELDS,
  result: orderSchema,
  answer: async (reader, { id }) => orderView(await reader.order(id)),
});
