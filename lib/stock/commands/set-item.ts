import * as v from 'valibot';
import { write } from '../command.ts';
import { refusal } from '../errors.ts';
import { type Item, itemSchema, itemView, MAX_STOCK } from '../records.ts';
import { blankItem, readsOfItem } from '../rules/items.ts';
import { wholeNumber } from '../text.ts';

export const setItem = write({
  routeKey: 'PUT /items/{sku}',
  summary: 'Create an item, or overwrite its available stock',
  role: 'admin',
  fields: v.strictObject({
    available: wholeNumber(0, MAX_STOCK),
    expectedVersion: v.optional(wholeNumber(0, Number.MAX_SAFE_INTEGER)),
  }),
  result: itemSchema,
  status: ({ version }: Item) => (version === 1 ? 201 : 200),
  reads: readsOfItem,
  rule(draft, { sku, available, expectedVersion }) {
    const item = draft.findItem(sku) ?? blankItem(sku);
    if (item.version !== (expectedVersion ?? 0)) {
      const found = item.version === 0 ? 'does not exist' : `is at version ${item.version}`;
      const fix = expectedVersion === undefined ? '; overwriting it needs expectedVersion' : '';
      throw refusal('version-conflict', `"${sku}" ${found}${fix}`, { sku, currentVersion: item.version });
    }
    return itemView(
      draft.move({ ...item, importId: null }, { type: 'set', available: available - item.available }),
    );
  },
});
