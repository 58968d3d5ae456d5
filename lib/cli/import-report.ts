import type { ImportRow, RowVerdict } from '../stock/commands/import-rows.ts';
import { itemView, type StoredItem } from '../stock/records.ts';
import { blankItem, differsIn, flawOf, SETTING_NAMES } from '../stock/rules/items.ts';

export type Totals = Record<RowVerdict, number>;

const MAX_PROBLEMS_SHOWN = 20;

export const emptyTotals = (): Totals => ({
  create: 0,
  update: 0,
  unchanged: 0,
  imported: 0,
  conflict: 0,
  invalid: 0,
});

export function record(totals: Totals, verdict: RowVerdict, line: number, problem?: string): void {
  if (++totals[verdict] <= MAX_PROBLEMS_SHOWN && problem) console.error(`line ${line}: ${problem}`);
}

export function problemOf(
  verdict: RowVerdict,
  { sku, version }: ImportRow,
  wished?: StoredItem,
): string | undefined {
  if (verdict === 'invalid')
    return (wished && flawOf(wished)) ?? 'its settings do not fit the other items, or the item as it is now';
  if (verdict !== 'conflict') return undefined;
  return version === undefined
    ? `${JSON.stringify(sku)} has sales, and the row has no version to show that it counts them`
    : `${JSON.stringify(sku)} has changed since it was exported at version ${version}`;
}

export function describeChange(item: StoredItem | undefined, wished: StoredItem): string {
  const [before, after] = [item && itemView(item), itemView(wished)];
  const shown = (value: unknown): string => (Array.isArray(value) ? JSON.stringify(value) : String(value));
  const differences = (['available', ...SETTING_NAMES] as const)
    .filter(
      (field) => differsIn(field, item ?? blankItem(wished.sku), wished) || (!item && field === 'available'),
    )
    .map((field) => `${field} ${before ? `${shown(before[field])} -> ` : ''}${shown(after[field])}`);
  return `${before ? 'update' : 'create'} ${JSON.stringify(wished.sku)}: ${differences.join(', ')}`;
}

export function summary({ create, update, unchanged, imported, conflict, invalid }: Totals): string {
  const parts = [`${create} created`, `${update} updated`, `${unchanged} unchanged`];
  if (imported > 0)
    parts.push(`${imported} left alone because this file was imported before and they have changed since`);
  if (conflict + invalid > 0) parts.push(`${conflict + invalid} skipped because of conflicts`);
  return parts.join(', ');
}
