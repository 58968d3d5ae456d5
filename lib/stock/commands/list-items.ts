import * as v from 'valibot';
import { read } from '../command.ts';
import { itemSchema, itemView, type StoredItem } from '../records.ts';
import { limitField, nameCursorField, nextCursorField, pageByName } from '../rules/pages.ts';
import { text } from '../text.ts';

export const listItems = read({
  routeKey: 'GET /items',
  summary: 'List items in the byte order of their SKUs',
  role: 'admin',
  fields: v.optional(
    v.strictObject({ prefix: v.optional(text(255)), limit: limitField, cursor: nameCursorField }),
    {},
  ),
  result: v.pipe(
    v.strictObject({ items: v.array(itemSchema), nextCursor: nextCursorField }),
    v.title('ItemPage'),
  ),
  async answer(reader, { prefix, ...query }) {
    const readAfter = (sku: string, limit: number): Promise<StoredItem[]> =>
      reader.itemsAfter(sku, limit, prefix);
    const [items, nextCursor] = await pageByName(query, readAfter, ({ sku }) => sku);
    return { items: items.map(itemView), nextCursor };
  },
});
