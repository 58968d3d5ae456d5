import * as v from 'valibot';
import { write } from '../command.ts';
import { invalid, refusal } from '../errors.ts';
import { itemSchema, itemView, MAX_STOCK, settingChanges } from '../records.ts';
import { blankItem, overwrite, withChanges } from '../rules/items.ts';
import { readsOfSettings } from '../rules/retake.ts';
import { wholeNumber } from '../text.ts';

export const setItem = write({
  routeKey: 'PUT /items/{sku}',
  summary: 'Create an item, or overwrite its available stock and settings',
  role: 'admin',
  fields: v.strictObject({
    available: v.optional(wholeNumber(0, MAX_STOCK)),
    expectedVersion: v.optional(wholeNumber(0, Number.MAX_SAFE_INTEGER)),
    ...settingChanges,
  }),
  result: itemSchema,
  status: ({ expectedVersion }: { expectedVersion?: number }) => (expectedVersion ? 200 : 201),
  reads: (input) => readsOfSettings([input]),
  rule(draft, { sku, expectedVersion, ...changes }) {
    const item = draft.findItem(sku) ?? blankItem(sku);
    const wished = { ...withChanges(item, changes), importId: null };
    if (changes.available === undefined && !wished.unlimited) throw invalid('available', 'is required');
    if (item.version !== (expectedVersion ?? 0)) {
      const found = item.version === 0 ? 'does not exist' : `is at version ${item.version}`;
      const fix = expectedVersion === undefined ? '; overwriting it needs expectedVersion' : '';
      throw refusal('version-conflict', `"${sku}" ${found}${fix}`, { sku, currentVersion: item.version });
    }
    return itemView(overwrite(draft, item, wished, 'set'));
  },
});
