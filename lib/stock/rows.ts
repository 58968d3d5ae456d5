import type { Item, LedgerEntry } from './model.ts';

// The positional form that both stores use. Positions are part of the stored format.

export type ItemRow = [
  sku: string,
  version: number,
  available: number,
  held: number,
  sold: number,
  limitPerCustomer: number | null,
  saleStartsAtMs: number | null,
  saleEndsAtMs: number | null,
  paused: number,
  importId: string | null,
];

export const itemToRow = (item: Item): ItemRow => [
  item.sku,
  item.version,
  item.available,
  item.held,
  item.sold,
  item.limitPerCustomer,
  item.saleStartsAtMs,
  item.saleEndsAtMs,
  Number(item.paused),
  item.importId,
];

export function parseItem(json: string): Item {
  const [
    sku,
    version,
    available,
    held,
    sold,
    limitPerCustomer,
    saleStartsAtMs,
    saleEndsAtMs,
    paused,
    importId,
  ]: ItemRow = JSON.parse(json);
  return {
    sku,
    version,
    available,
    held,
    sold,
    limitPerCustomer,
    saleStartsAtMs,
    saleEndsAtMs,
    paused: !!paused,
    importId,
  };
}

export type EntryRow = [
  sku: string,
  version: number,
  atMs: number,
  type: LedgerEntry['type'],
  available: number,
  held: number,
  sold: number,
  orderId: string | null,
  reason: string | null,
];

export const entryToRow = (entry: LedgerEntry): EntryRow => [
  entry.sku,
  entry.version,
  entry.atMs,
  entry.type,
  entry.available,
  entry.held,
  entry.sold,
  entry.orderId,
  entry.reason,
];

export function parseEntry(json: string): LedgerEntry {
  const [sku, version, atMs, type, available, held, sold, orderId, reason]: EntryRow = JSON.parse(json);
  return { sku, version, atMs, type, available, held, sold, orderId, reason };
}
