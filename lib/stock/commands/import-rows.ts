import type { Rule } from '../command.ts';
import { StockError } from '../errors.ts';
import type { SaleSettings, StoredItem } from '../records.ts';
import { blankItem, differsIn, flawOf, overwrite, SETTING_NAMES, withChanges } from '../rules/items.ts';
import { readsOfSettings } from '../rules/retake.ts';

export interface ImportRow extends Partial<SaleSettings> {
  sku: string;
  available: number;
  /** The item's version when the file was exported. */
  version?: number;
}

export type RowVerdict = 'create' | 'update' | 'unchanged' | 'imported' | 'conflict' | 'invalid';

/** One batch of a CSV import. It is safe to repeat, so it needs no idempotency key. */
export const importRows: Rule<{ importId: string; rows: ImportRow[] }, RowVerdict[]> = {
  reads: ({ rows }) => readsOfSettings(rows),
  rule: (draft, { importId, rows }) =>
    rows.map((row) => {
      const item = draft.findItem(row.sku);
      const [verdict, wished] = planRow(item, row, importId);
      try {
        if (verdict === 'create' || verdict === 'update')
          overwrite(draft, item ?? blankItem(row.sku), wished, 'import');
        return verdict;
      } catch (error) {
        if (error instanceof StockError && error.status < 500) return 'invalid';
        throw error;
      }
    }),
};

/** What importing `row` does to `item`, and the item that the row describes. */
export function planRow(
  item: StoredItem | undefined,
  row: ImportRow,
  importId: string,
): [RowVerdict, StoredItem] {
  const wished = { ...withChanges(item ?? blankItem(row.sku), row), importId };
  if (flawOf(wished)) return ['invalid', wished];
  if (!item) return ['create', wished];
  if (item.available === wished.available && !SETTING_NAMES.some((name) => differsIn(name, item, wished))) {
    return ['unchanged', wished];
  }
  if (item.importId === importId) return ['imported', wished];
  // Without a version to compare, only an item that has no sales to erase may be overwritten.
  const isSafe = row.version === undefined ? item.held + item.sold === 0 : row.version === item.version;
  return [isSafe ? 'update' : 'conflict', wished];
}
