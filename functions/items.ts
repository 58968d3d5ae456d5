import type { Api, Endpoint } from '../lib/http/api.ts';
import { endpoint, writeEndpoint } from '../lib/http/endpoint.ts';
import { routes } from '../lib/http/routes.ts';
import { Reader } from '../lib/stock/reads.ts';
import { unknownItem } from '../lib/stock/rules/items.ts';
import { entryView, itemView } from '../lib/stock/views.ts';

export default (api: Api): Endpoint[] => [
  writeEndpoint(api, routes.setItem, ({ params, body }) => ({ type: 'set', sku: params.sku, ...body })),
  writeEndpoint(api, routes.adjustItem, ({ params, body }) => ({ type: 'adjust', sku: params.sku, ...body })),
  writeEndpoint(api, routes.configureItem, ({ params, body: { saleStartsAt, saleEndsAt, ...rest } }) => ({
    type: 'configure',
    sku: params.sku,
    settings: { ...rest, saleStartsAtMs: saleStartsAt, saleEndsAtMs: saleEndsAt },
  })),

  endpoint(api, routes.getItem, async ({ params: { inventory, sku } }, context) => {
    const item = await new Reader(api, inventory, context).item(sku);
    return item ? { value: itemView(item) } : unknownItem(sku);
  }),

  endpoint(api, routes.listItems, async ({ params: { inventory, cursor = '', limit } }, context) => {
    const { entries, last } = await new Reader(api, inventory, context).items(
      Buffer.from(cursor, 'hex').toString(),
      limit,
    );
    return {
      value: {
        items: entries.map(itemView),
        nextCursor: last ? Buffer.from(last.sku).toString('hex') : null,
      },
    };
  }),

  endpoint(api, routes.getLedger, async ({ params: { inventory, sku, cursor = 0, limit } }, context) => {
    const page = await new Reader(api, inventory, context).ledger(sku, cursor, limit);
    if (!page) return unknownItem(sku);
    return {
      value: {
        entries: page.entries.map(entryView),
        nextCursor: page.last ? String(page.last.version) : null,
      },
    };
  }),
];
