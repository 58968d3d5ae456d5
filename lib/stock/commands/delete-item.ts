import { NO_FIELDS, write } from '../command.ts';
import { refusal } from '../errors.ts';
import { itemSchema, itemView, scopeOf } from '../records.ts';
import { overwrite } from '../rules/items.ts';
import { isTaken, readsOfSettings } from '../rules/retake.ts';

export const deleteItem = write({
  routeKey: 'DELETE /items/{sku}',
  summary: 'Delete an item that is not held, and that no other item takes',
  role: 'admin',
  fields: NO_FIELDS,
  result: itemSchema,
  reads: ({ sku }) => readsOfSettings([{ sku, takes: [] }]),
  rule(draft, { sku }) {
    const item = draft.item(sku);
    if (isTaken(draft, sku)) throw refusal('item-in-use', `Another item takes "${sku}"`, { sku });
    if (item.held > 0) {
      draft.requireNoExpiredHolds([scopeOf(sku)]);
      throw refusal('item-in-use', `Holds have ${item.held} of "${sku}"; pause it until they end`, { sku });
    }
    return itemView(overwrite(draft, item, { ...item, available: 0, takes: [], deleted: true }, 'delete'));
  },
});
