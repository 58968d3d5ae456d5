import type { Rule } from '../command.ts';
import type { SaleSettings, StoredItem } from '../records.ts';
import { blankItem, hasBackwardWindow, SETTING_NAMES, withSettings } from '../rules/items.ts';

export interface ImportRow extends Partial<SaleSettings> {
  sku: string;
  available: number;
  /** The item's version when the file was exported. */
  version?: number;
}

export type RowVerdict = 'create' | 'update' | 'unchanged' | 'imported' | 'conflict' | 'invalid';

/** One batch of a CSV import. It is safe to repeat, so it needs no idempotency key. */
export const importRows: Rule<{ importId: string; rows: ImportRow[] }, RowVerdict[]> = {
  reads: ({ rows }) => ({ skus: rows.map(({ sku }) => sku) }),
  rule: (draft, { importId, rows }) =>
    rows.map((row) => {
      const item = draft.findItem(row.sku);
      const [verdict, wished] = planRow(item, row, importId);
      if (verdict === 'create' || verdict === 'update') {
        const available = item?.available ?? 0;
        draft.move({ ...wished, available }, { type: 'import', available: row.available - available });
      }
      return verdict;
    }),
};

/** What importing `row` does to `item`, and the item that the row describes. */
export function planRow(
  item: StoredItem | undefined,
  row: ImportRow,
  importId: string,
): [RowVerdict, StoredItem] {
  const wished = { ...withSettings(item ?? blankItem(row.sku), row), available: row.available, importId };
  if (hasBackwardWindow(wished)) return ['invalid', wished];
  if (!item) return ['create', wished];
  if (item.available === row.available && SETTING_NAMES.every((name) => item[name] === wished[name])) {
    return ['unchanged', wished];
  }
  if (item.importId === importId) return ['imported', wished];
  // Without a version to compare, only an item that has no sales to erase may be overwritten.
  const isSafe = row.version === undefined ? item.held + item.sold === 0 : row.version === item.version;
  return [isSafe ? 'update' : 'conflict', wished];
}
