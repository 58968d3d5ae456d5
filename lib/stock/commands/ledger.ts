import * as v from 'valibot';
import { read } from '../command.ts';
import { entrySchema, entryView } from '../records.ts';
import { cursorField, limitField, nextCursorField } from '../rules/pages.ts';

export const ledger = read({
  routeKey: 'GET /items/{sku}/ledger',
  operationId: 'getLedger',
  summary: 'List every change to an item, oldest first',
  role: 'admin',
  fields: v.optional(v.strictObject({ limit: limitField, cursor: cursorField(/^\d{1,15}$/) }), {}),
  result: v.pipe(
    v.strictObject({ entries: v.array(entrySchema), nextCursor: nextCursorField }),
    v.title('LedgerPage'),
  ),
  async answer(reader, { sku, cursor = '0', limit }) {
    const { version } = await reader.item(sku);
    const from = Math.max(Number(cursor) + 1, await reader.firstEntry(sku));
    const to = Math.min(from + limit - 1, version);
    const entries = await reader.ledger({ sku, from, to });
    return { entries: entries.map(entryView), nextCursor: to < version ? String(to) : null };
  },
});
