import {
  type Action,
  type ImportRow,
  type Item,
  MAX_STOCK,
  type Outcome,
  refuse,
  type SaleSettings,
} from '../model.ts';
import { itemView } from '../views.ts';
import type { Draft } from './draft.ts';

const blankItem = (sku: string): Item => ({
  sku,
  version: 0,
  available: 0,
  held: 0,
  sold: 0,
  limitPerCustomer: null,
  saleStartsAtMs: null,
  saleEndsAtMs: null,
  paused: false,
  importId: null,
});

export const unknownItem = (sku: string): Outcome =>
  refuse('unknown-item', `There is no item "${sku}"`, { sku });

/** Returns nothing when holds that are expired but not yet loaded could cover the shortfall. */
export function insufficientStock(
  draft: Draft,
  short: { item: Item; quantity: number }[],
): Outcome | undefined {
  const mayBeCovered = short.every(({ item, quantity }) => quantity <= item.available + item.held);
  if (mayBeCovered && draft.snapshot.moreExpired.forSkus) return undefined;
  const lines = short.map(({ item, quantity }) => ({
    sku: item.sku,
    requested: quantity,
    available: item.available,
  }));
  return refuse('insufficient-stock', `Not enough of ${lines.map(({ sku }) => `"${sku}"`).join(', ')}`, {
    lines,
  });
}

export function setItem(
  draft: Draft,
  { sku, available, expectedVersion }: Extract<Action, { type: 'set' }>,
): Outcome {
  const item = draft.item(sku) ?? blankItem(sku);
  if (item.version !== (expectedVersion ?? 0)) {
    const found = item.version === 0 ? 'does not exist' : `is at version ${item.version}`;
    const fix = expectedVersion === undefined ? '; overwriting it needs expectedVersion' : '';
    return refuse('version-conflict', `"${sku}" ${found}${fix}`, { sku, currentVersion: item.version });
  }
  const value = itemView(
    draft.move({ ...item, importId: null }, { type: 'set', available: available - item.available }),
  );
  return item.version === 0 ? { value, created: true } : { value };
}

export function adjustItem(draft: Draft, item: Item, delta: number, reason?: string): Outcome | undefined {
  if (item.available + delta < 0) return insufficientStock(draft, [{ item, quantity: -delta }]);
  if (item.available + delta > MAX_STOCK) {
    return refuse('invalid-request', `delta: would take the stock past ${MAX_STOCK}`);
  }
  return { value: itemView(draft.move(item, { type: 'adjust', available: delta, reason })) };
}

export const BACKWARD_WINDOW = 'saleEndsAt: must be after saleStartsAt';

const hasBackwardWindow = ({ saleStartsAtMs, saleEndsAtMs }: SaleSettings): boolean =>
  saleStartsAtMs !== null && saleEndsAtMs !== null && saleEndsAtMs <= saleStartsAtMs;

export function configureItem(draft: Draft, item: Item, settings: Partial<SaleSettings>): Outcome {
  const configured = withSettings(item, settings);
  if (hasBackwardWindow(configured)) return refuse('invalid-request', BACKWARD_WINDOW);
  return { value: itemView(draft.move(configured, { type: 'configure' })) };
}

const SETTINGS = ['limitPerCustomer', 'saleStartsAtMs', 'saleEndsAtMs', 'paused'] as const;

/** An absent setting stays as it is, and a null clears it. */
function withSettings(item: Item, settings: Partial<SaleSettings>): Item {
  const given = SETTINGS.filter((name) => settings[name] !== undefined);
  return { ...item, ...Object.fromEntries(given.map((name) => [name, settings[name]])) };
}

export type RowVerdict = 'create' | 'update' | 'unchanged' | 'imported' | 'conflict' | 'invalid';

/** What importing `row` does to `item`, and the item that the row describes. */
export function planRow(item: Item | undefined, row: ImportRow, importId: string): [RowVerdict, Item] {
  const wished = { ...withSettings(item ?? blankItem(row.sku), row), available: row.available, importId };
  if (hasBackwardWindow(wished)) return ['invalid', wished];
  if (!item) return ['create', wished];
  if (item.available === row.available && SETTINGS.every((name) => item[name] === wished[name])) {
    return ['unchanged', wished];
  }
  if (item.importId === importId) return ['imported', wished];
  // Without a version to compare, only an item that has no sales to erase may be overwritten.
  const isSafe = row.version === undefined ? item.held + item.sold === 0 : row.version === item.version;
  return [isSafe ? 'update' : 'conflict', wished];
}

export function importRows(draft: Draft, { rows, importId }: Extract<Action, { type: 'import' }>): Outcome {
  const verdicts = rows.map((row) => {
    const item = draft.item(row.sku);
    const [verdict, wished] = planRow(item, row, importId);
    if (verdict === 'create' || verdict === 'update') {
      const available = item?.available ?? 0;
      draft.move({ ...wished, available }, { type: 'import', available: row.available - available });
    }
    return verdict;
  });
  return { value: verdicts };
}
