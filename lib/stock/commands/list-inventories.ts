import * as v from 'valibot';
import { read } from '../command.ts';
import { limitField, nameCursorField, nextCursorField, pageByName } from '../rules/pages.ts';

export const listInventories = read({
  routeKey: 'GET /inventories',
  summary: 'List the inventories that have items, in the byte order of their names',
  role: 'admin',
  fields: v.optional(v.strictObject({ limit: limitField, cursor: nameCursorField }), {}),
  result: v.pipe(
    v.strictObject({
      inventories: v.array(v.strictObject({ name: v.string() })),
      nextCursor: nextCursorField,
    }),
    v.title('InventoryPage'),
  ),
  async answer(reader, query) {
    const [names, nextCursor] = await pageByName(query, reader.inventoriesAfter, (name) => name);
    return { inventories: names.map((name) => ({ name })), nextCursor };
  },
});
