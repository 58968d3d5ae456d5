import type { Item, LedgerEntry, Order } from './model.ts';

export type OrderView = Omit<Order, 'itemVersions'>;

export interface ItemView extends Omit<Item, 'importId' | 'saleStartsAtMs' | 'saleEndsAtMs'> {
  saleStartsAt: string | null;
  saleEndsAt: string | null;
}

export interface EntryView extends Pick<LedgerEntry, 'version' | 'type' | 'orderId' | 'reason'> {
  at: string;
  availableDelta: number;
  heldDelta: number;
  soldDelta: number;
}

export const isoTime = (ms: number): string => new Date(ms).toISOString();

export const orderView = ({ id, status, lines, customer, createdAt, expiresAt }: Order): OrderView => ({
  id,
  status,
  lines,
  customer,
  createdAt,
  expiresAt,
});

export const itemView = (item: Item): ItemView => ({
  sku: item.sku,
  available: item.available,
  held: item.held,
  sold: item.sold,
  version: item.version,
  limitPerCustomer: item.limitPerCustomer,
  saleStartsAt: item.saleStartsAtMs === null ? null : isoTime(item.saleStartsAtMs),
  saleEndsAt: item.saleEndsAtMs === null ? null : isoTime(item.saleEndsAtMs),
  paused: item.paused,
});

export const entryView = (entry: LedgerEntry): EntryView => ({
  version: entry.version,
  at: isoTime(entry.atMs),
  type: entry.type,
  availableDelta: entry.available,
  heldDelta: entry.held,
  soldDelta: entry.sold,
  orderId: entry.orderId,
  reason: entry.reason,
});
