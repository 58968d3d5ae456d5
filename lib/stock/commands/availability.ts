import * as v from 'valibot';
import { read } from '../command.ts';
import type { StoredItem } from '../records.ts';
import { whyClosed } from '../rules/obstacles.ts';
import { partsOf, sellable, takesIn } from '../takes.ts';
import { skuSchema } from '../text.ts';

const MAX_SKUS = 100;

export const availability = read({
  routeKey: 'GET /availability',
  operationId: 'getAvailability',
  summary: 'Say how many of each item can be sold, for a product page',
  role: 'checkout',
  fields: v.strictObject({
    sku: v.pipe(
      v.array(skuSchema, 'must be an array'),
      v.minLength(1, 'must be given at least once'),
      v.maxLength(MAX_SKUS, `must be given at most ${MAX_SKUS} times`),
    ),
  }),
  result: v.pipe(
    v.strictObject({
      items: v.array(
        v.strictObject({ sku: v.string(), sellable: v.nullable(v.number()), onSale: v.boolean() }),
      ),
      unknown: v.array(v.string()),
    }),
    v.title('Availability'),
  ),
  async answer(reader, { sku: given }) {
    const skus = [...new Set(given)];
    const { items, nowMs } = await reader.shelf(skus);
    const itemOf = (sku: string): StoredItem => items.get(sku) as StoredItem;
    const clock = { hasPassed: (atMs: number) => atMs <= nowMs };
    return {
      items: skus.filter(itemOf).map((sku) => {
        const parts = partsOf(sku, takesIn(items));
        const onSale = [{ sku }, ...parts].every((part) => !whyClosed(itemOf(part.sku), clock));
        return { sku, sellable: sellable(sku, parts, itemOf), onSale };
      }),
      unknown: skus.filter((sku) => !itemOf(sku)),
    };
  },
});
