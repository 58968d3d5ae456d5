import type { Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { stringify } from 'csv-stringify/sync';
import type { Engine } from '../stock/engine.ts';
import { type Item, itemView, type StoredItem } from '../stock/records.ts';
import { SETTING_NAMES } from '../stock/rules/items.ts';
import { pages } from '../stock/stores/store.ts';
import { guardText } from './text.ts';

const PAGE = 2000;
const COLUMNS: (keyof Item)[] = ['sku', 'available', 'held', 'sold', 'version', ...SETTING_NAMES];

export async function writeItems(stock: Engine, inventory: string, destination: Writable): Promise<void> {
  const reader = stock.reader(inventory);
  await pipeline(async function* () {
    // Without the byte order mark, Excel misreads every SKU that is not ASCII.
    yield stringify([COLUMNS], { bom: true });
    for await (const items of pages<StoredItem>((last) => reader.itemsAfter(last?.sku ?? '', PAGE))) {
      const records = items.map((item) => ({
        ...itemView(item),
        sku: guardText(item.sku),
        takes: item.takes[0] && item.takes,
      }));
      // Quoted wherever a reader might trim the cell or split it on another delimiter.
      yield stringify(records, { columns: COLUMNS, cast: { boolean: String }, quoted_match: /^\s|\s$|[;|]/ });
    }
  }, destination);
}
