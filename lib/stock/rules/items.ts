import type { Reads } from '../command.ts';
import type { Draft } from '../draft.ts';
import { refusal } from '../errors.ts';
import { type SaleSettings, type StoredItem, saleSettings, scopeOf } from '../records.ts';

// What the commands on items share.

export const SETTING_NAMES = Object.keys(saleSettings) as (keyof SaleSettings)[];
export type SettingChanges = { [Name in keyof SaleSettings]?: SaleSettings[Name] | null };

const NO_SETTINGS: SaleSettings = {
  limitPerCustomer: null,
  saleStartsAt: null,
  saleEndsAt: null,
  paused: false,
};

export const blankItem = (sku: string): StoredItem => ({
  sku,
  version: 0,
  available: 0,
  held: 0,
  sold: 0,
  ...NO_SETTINGS,
  importId: null,
});

export const readsOfItem = ({ sku }: { sku: string }): Reads => ({ skus: [sku] });

/** An absent setting stays as it is, and a null clears it. */
export function withSettings(item: StoredItem, changes: SettingChanges): StoredItem {
  const given = SETTING_NAMES.filter((name) => changes[name] !== undefined);
  return { ...item, ...Object.fromEntries(given.map((name) => [name, changes[name] ?? NO_SETTINGS[name]])) };
}

export const BACKWARD_WINDOW = 'saleEndsAt: must be after saleStartsAt';

export const hasBackwardWindow = ({ saleStartsAt, saleEndsAt }: SaleSettings): boolean =>
  saleStartsAt !== null && saleEndsAt !== null && saleEndsAt <= saleStartsAt;

export function requireStock(draft: Draft, wants: { item: StoredItem; quantity: number }[]): void {
  const short = wants.filter(({ item, quantity }) => quantity > item.available);
  if (short.length === 0) return;
  if (short.every(({ item, quantity }) => quantity <= item.available + item.held)) {
    draft.requireNoExpiredHolds(short.map(({ item }) => scopeOf(item.sku)));
  }
  const lines = short.map(({ item: { sku, available }, quantity }) => ({
    sku,
    requested: quantity,
    available,
  }));
  throw refusal('insufficient-stock', `Not enough of ${lines.map(({ sku }) => `"${sku}"`).join(', ')}`, {
    lines,
  });
}
