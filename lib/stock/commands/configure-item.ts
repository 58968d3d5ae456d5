import * as v from 'valibot';
import { write } from '../command.ts';
import { itemSchema, itemView, settingChanges } from '../records.ts';
import { overwrite, withChanges } from '../rules/items.ts';
import { readsOfSettings } from '../rules/retake.ts';

export const configureItem = write({
  routeKey: 'PATCH /items/{sku}',
  summary: 'Change the terms of sale; null clears one',
  role: 'admin',
  fields: v.pipe(v.strictObject(settingChanges), v.minEntries(1, 'must change at least one setting')),
  result: itemSchema,
  reads: (input) => readsOfSettings([input]),
  rule(draft, { sku, ...changes }) {
    const item = draft.item(sku);
    return itemView(overwrite(draft, item, withChanges(item, changes), 'configure'));
  },
});
