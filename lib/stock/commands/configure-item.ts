import * as v from 'valibot';
import { write } from '../command.ts';
import { refusal } from '../errors.ts';
import { itemSchema, itemView, saleSettings } from '../records.ts';
import { BACKWARD_WINDOW, hasBackwardWindow, readsOfItem, withSettings } from '../rules/items.ts';

export const configureItem = write({
  routeKey: 'PATCH /items/{sku}',
  summary: 'Change the terms of sale; null clears one',
  role: 'admin',
  fields: v.pipe(
    v.partial(v.strictObject({ ...saleSettings, paused: v.nullable(saleSettings.paused) })),
    v.minEntries(1, 'must change at least one setting'),
  ),
  result: itemSchema,
  reads: readsOfItem,
  rule(draft, { sku, ...changes }) {
    const configured = withSettings(draft.item(sku), changes);
    if (hasBackwardWindow(configured)) throw refusal('invalid-request', BACKWARD_WINDOW);
    return itemView(draft.move(configured, { type: 'configure' }));
  },
});
