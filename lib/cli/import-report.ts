import type { Header } from '../csv/header.ts';
import type { ImportRow, RowVerdict } from '../stock/commands/import-rows.ts';
import { itemView, type StoredItem } from '../stock/records.ts';
import { blankItem, differsIn, flawOf, SETTING_NAMES } from '../stock/rules/items.ts';
import type { GoodRow } from './import-takes.ts';

export type Totals = Record<RowVerdict, number>;

export const MAX_PROBLEMS_SHOWN = 20;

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

/** Why a row may not create its item. */
export function whyNotNew({ row: { sku, version }, hasSales }: GoodRow): string | undefined {
  const missing = `there is no item ${JSON.stringify(sku)}, and yet the row has`;
  if (hasSales)
    return `${missing} units held or sold, which only stocklock dump and restore can move. To copy only the available stock, pass --ignore version --ignore held --ignore sold`;
  if (version)
    return `${missing} a version. A spreadsheet may have changed the SKU. To copy items into another inventory, pass --ignore version`;
  return undefined;
}

export function* noticesOn({ headings, columns, unknown }: Header): Generator<string> {
  for (const [index, heading] of headings.entries()) {
    const name = columns[index]?.name;
    if ((name === 'sku' || name === 'available') && heading.toLowerCase() !== name)
      yield `Reading ${JSON.stringify(heading)} as ${name}.`;
  }
  if (unknown.length > 0) yield `Ignoring the columns ${JSON.stringify(unknown)}.`;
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
