import * as v from 'valibot';
import { write } from '../command.ts';
import { invalid } from '../errors.ts';
import { itemSchema, itemView, MAX_STOCK } from '../records.ts';
import { readsOfItem } from '../rules/items.ts';
import { refuseIf, shortage } from '../rules/obstacles.ts';
import { text, wholeNumber } from '../text.ts';

export const adjustItem = write({
  routeKey: 'POST /items/{sku}/adjustments',
  summary: 'Add or remove available stock',
  role: 'admin',
  fields: v.strictObject({
    delta: wholeNumber(-MAX_STOCK, MAX_STOCK),
    reason: v.optional(text(255)),
    /** Mends a count of sold units that the audit finds too low. */
    soldDelta: v.optional(wholeNumber(1, MAX_STOCK)),
  }),
  result: itemSchema,
  reads: readsOfItem,
  rule(draft, { sku, delta, reason, soldDelta }) {
    const item = draft.item(sku);
    if (item.unlimited && delta !== 0) throw invalid('delta', `cannot apply, because "${sku}" is unlimited`);
    refuseIf(draft, shortage([{ item, quantity: -delta }]));
    if (item.available + delta > MAX_STOCK) throw invalid('delta', `would take the stock past ${MAX_STOCK}`);
    return itemView(draft.move(item, { type: 'adjust', available: delta, sold: soldDelta, reason }));
  },
});
