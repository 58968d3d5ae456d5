import { type Options, stringify } from 'csv-stringify/sync';
import type { Reader } from '../stock/reader.ts';
import { type Item, itemView, type StoredItem } from '../stock/records.ts';
import { SETTING_NAMES } from '../stock/rules/items.ts';
import { pages } from '../stock/stores/scans.ts';
import { SCAN_PAGE } from '../stock/stores/store.ts';
import { guardText } from './text.ts';

const PAGE = 2000;

export interface Table {
  columns: string[];
  rows(reader: Reader): AsyncIterable<object[]>;
}

export const ITEMS: Table = {
  columns: ['sku', 'available', 'held', 'sold', 'version', ...SETTING_NAMES] satisfies (keyof Item)[],
  async *rows(reader) {
    for await (const items of pages<StoredItem>((last) => reader.itemsAfter(last?.sku ?? '', PAGE)))
      yield items.map((item) => ({ ...itemView(item), takes: item.takes[0] && item.takes }));
  },
};

export const ORDER_LINES: Table = {
  columns: [
    'orderId',
    'status',
    'createdAt',
    'expiresAt',
    'customer',
    'reference',
    'sku',
    'quantity',
    'returned',
  ],
  async *rows(reader) {
    const rows: object[] = [];
    for await (const { id, lines, ...order } of reader.ordersAfter('', SCAN_PAGE)) {
      for (const line of lines) rows.push({ orderId: id, ...order, returned: 0, ...line });
      if (rows.length >= PAGE) yield rows.splice(0);
    }
    yield rows;
  },
};

// Without the byte order mark, Excel misreads every name that is not ASCII.
export const csvHeader = ({ columns }: Table): string => stringify([columns], { bom: true });

const CELLS: Options = {
  cast: { boolean: String, string: guardText },
  // Quoted wherever a reader might trim the cell or split it on another delimiter.
  quoted_match: /^\s|\s$|[;|]/,
};

export const csvRows = ({ columns }: Table, rows: object[]): string => stringify(rows, { columns, ...CELLS });
