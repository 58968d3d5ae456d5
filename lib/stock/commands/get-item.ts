import { NO_FIELDS, read } from '../command.ts';
import { itemSchema, itemView } from '../records.ts';

export const getItem = read({
  routeKey: 'GET /items/{sku}',
  summary: 'Read an item',
  role: 'checkout',
  fields: NO_FIELDS,
  result: itemSchema,
  answer: async (reader, { sku }) => itemView(await reader.item(sku)),
});
