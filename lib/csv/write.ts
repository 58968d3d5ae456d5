import type { Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { stringify } from 'csv-stringify/sync';
import { itemPages, Reader, type Stock } from '../stock/reads.ts';
import { type ItemView, itemView } from '../stock/views.ts';
import { guardText } from './text.ts';

const PAGE = 2000;
const COLUMNS: (keyof ItemView)[] = [
  'sku',
  'available',
  'held',
  'sold',
  'version',
  'limitPerCustomer',
  'saleStartsAt',
  'saleEndsAt',
  'paused',
];

export async function writeItems(stock: Stock, inventory: string, destination: Writable): Promise<void> {
  const reader = new Reader(stock, inventory);
  await stock.store.ready();
  await pipeline(async function* () {
    // Without the byte order mark, Excel misreads every SKU that is not ASCII.
    yield stringify([COLUMNS], { bom: true });
    for await (const items of itemPages(async (after) => (await reader.items(after, PAGE)).entries)) {
      const records = items.map((item) => ({ ...itemView(item), sku: guardText(item.sku) }));
      // Quoted wherever a reader might trim the cell or split it on another delimiter.
      yield stringify(records, { columns: COLUMNS, cast: { boolean: String }, quoted_match: /^\s|\s$|[;|]/ });
    }
  }, destination);
}
