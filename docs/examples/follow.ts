import type { Stock } from 'stocklock/client';

/** Your own storage, such as a table in the ERP's database. */
export interface Mirror {
  cursor?: string;
  /** Stores both in one transaction. */
  save(change: { sku: string; available?: number } | undefined, cursor: string): Promise<void>;
}

/** Keeps a copy of each item's available stock until `signal` aborts, and goes on where an earlier run stopped. */
export async function mirrorStock(stock: Stock, mirror: Mirror, signal: AbortSignal): Promise<void> {
  for await (const { type, item, cursor } of stock.events({ after: mirror.cursor, signal })) {
    const available = type === 'item.deleted' ? undefined : item?.available;
    await mirror.save(item && { sku: item.sku, available }, cursor);
  }
}
