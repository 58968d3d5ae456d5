import * as v from 'valibot';
import { read } from '../command.ts';
import { itemSchema, itemView } from '../records.ts';
import { cursorField, limitField, nextCursorField } from '../rules/pages.ts';

export const listItems = read({
  routeKey: 'GET /items',
  summary: 'List items in the byte order of their SKUs',
  role: 'admin',
  fields: v.optional(v.strictObject({ limit: limitField, cursor: cursorField(/^([\da-f]{2})+$/) }), {}),
  result: v.pipe(
    v.strictObject({ items: v.array(itemSchema), nextCursor: nextCursorField }),
    v.title('ItemPage'),
  ),
  async answer(reader, { cursor = '', limit }) {
    const found = await reader.itemsAfter(Buffer.from(cursor, 'hex').toString(), limit + 1);
    const items = found.slice(0, limit).map(itemView);
    const last = found.length > limit ? items.at(-1) : undefined;
    return { items, nextCursor: last ? Buffer.from(last.sku).toString('hex') : null };
  },
});
