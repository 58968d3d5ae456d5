import type { Reads } from '../command.ts';
import type { Draft } from '../draft.ts';
import { refusal } from '../errors.ts';
import { type SaleSettings, type StoredEntry, type StoredItem, saleSettings } from '../records.ts';
import { retake } from './retake.ts';

// What the commands on items share.

export const SETTING_NAMES = Object.keys(saleSettings) as (keyof SaleSettings)[];
type Changes = { [Name in keyof SaleSettings]?: SaleSettings[Name] | null } & { available?: number };

const NO_SETTINGS: SaleSettings = {
  limitPerCustomer: null,
  saleStartsAt: null,
  saleEndsAt: null,
  paused: false,
  unlimited: false,
  takes: [],
};

export const blankItem = (sku: string): StoredItem => ({
  sku,
  version: 0,
  available: 0,
  held: 0,
  sold: 0,
  ...NO_SETTINGS,
  importId: null,
  deleted: false,
});

export const readsOfItem = ({ sku }: { sku: string }): Reads => ({ skus: [sku] });

/** An absent setting stays as it is, and a null clears it. A shortfall stays unless some stock is put on sale. */
export function withChanges(item: StoredItem, changes: Changes): StoredItem {
  const given = SETTING_NAMES.filter((name) => changes[name] !== undefined);
  const changed = {
    ...item,
    ...Object.fromEntries(given.map((name) => [name, changes[name] ?? NO_SETTINGS[name]])),
  };
  const kept = changes.available === 0 ? Math.min(0, item.available) : item.available;
  return { ...changed, available: changes.available || (changed.unlimited ? 0 : kept) };
}

export const differsIn = (name: keyof StoredItem, one: StoredItem, other: StoredItem): boolean =>
  JSON.stringify(one[name]) !== JSON.stringify(other[name]);

export function flawOf({
  sku,
  saleStartsAt,
  saleEndsAt,
  unlimited,
  available,
}: StoredItem): string | undefined {
  if (saleStartsAt !== null && saleEndsAt !== null && saleEndsAt <= saleStartsAt)
    return 'saleEndsAt: must be after saleStartsAt';
  return unlimited && available !== 0 ? `"${sku}" is unlimited, so it has no stock to set` : undefined;
}

/** Makes `item` into `wished`, or refuses. */
export function overwrite(
  draft: Draft,
  item: StoredItem,
  wished: StoredItem,
  type: StoredEntry['type'],
  reason?: string,
): StoredItem {
  const flaw = flawOf(wished);
  if (flaw) throw refusal('invalid-request', flaw);
  if (differsIn('takes', item, wished)) retake(draft, item, wished.takes);
  return draft.move(
    { ...wished, available: item.available },
    { type, available: wished.available - item.available, reason },
  );
}
