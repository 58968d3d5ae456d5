import { literal, NOW_MS } from '../../db/mysql.ts';
import type { Scope } from '../model.ts';
import { entryToRow, itemToRow } from '../rows.ts';
import { type Changes, EXPIRY_PAGE, type HoldKey, type VersionRange, type Wanted } from '../store.ts';

export type LoadedKind = 'clock' | 'item' | 'order' | 'tally' | 'receipt' | 'sku-expiry' | 'customer-expiry';

const SKU_TEXT = 'CONVERT(sku USING utf8mb4)';
const ITEM_ROW = `JSON_ARRAY(${SKU_TEXT}, version, available, held, sold, limit_per_customer,
  sale_starts_at_ms, sale_ends_at_ms, paused + 0, import_id)`;
const ENTRY_ROW = `JSON_ARRAY(${SKU_TEXT}, version, at_ms, type, available_delta, held_delta, sold_delta, order_id, reason)`;

const bytes = (expression: string): string => `CAST(${expression} AS BINARY)`;
const oneOf = (values: Set<string>): string => `IN (${Array.from(values, literal).join(',')})`;

/** Rows of (kind, key, value). A single statement reads a single snapshot, with no transaction to leave open. */
export function load(inventory: string, wanted: Wanted): string {
  const inInventory = `inventory = ${literal(inventory)}`;
  const byKey = (
    kind: LoadedKind,
    table: string,
    key: string,
    value: string,
    keys: Set<string>,
  ): string | false =>
    keys.size > 0 &&
    `SELECT '${kind}', ${key}, ${bytes(value)} FROM ${table} FORCE INDEX (PRIMARY) WHERE ${inInventory} AND ${key} ${oneOf(keys)}`;
  const expired = (kind: LoadedKind, scopes: Set<Scope>): string | false =>
    scopes.size > 0 &&
    `SELECT '${kind}', id, ${bytes('document')} FROM (
      SELECT order_id FROM stocklock_holds
      WHERE scope ${oneOf(scopes)} AND ${inInventory} AND expires_at_ms <= ${NOW_MS} LIMIT ${EXPIRY_PAGE}
    ) AS due STRAIGHT_JOIN stocklock_orders ON ${inInventory} AND id = order_id`;

  return [
    `SELECT 'clock', ${bytes('@@read_only + 0')}, ${bytes(NOW_MS)}`,
    byKey('item', 'stocklock_items', 'sku', ITEM_ROW, wanted.skus),
    byKey('order', 'stocklock_orders', 'id', 'document', wanted.orderIds),
    byKey('tally', 'stocklock_tallies', 'scope', 'quantity', wanted.tallies),
    byKey('receipt', 'stocklock_receipts', 'receipt_key', 'document', wanted.receiptKeys),
    expired('sku-expiry', wanted.expiredForSkus),
    expired('customer-expiry', wanted.expiredForCustomers),
  ]
    .filter(Boolean)
    .join(' UNION ALL ');
}

/** The primary key gives every session the same locking order. */
export const lockItems = (inventory: string, skus: Set<string>): string =>
  skus.size === 0
    ? 'DO 0'
    : `SELECT 1 FROM stocklock_items FORCE INDEX (PRIMARY)
       WHERE inventory = ${literal(inventory)} AND sku ${oneOf(skus)} FOR UPDATE`;

export function commit(
  inventory: string,
  changes: Changes,
  notAfterMs: number,
  inTransaction: boolean,
): string {
  // The server counts an inserted row once and an updated one twice.
  const itemRows = changes.items.reduce((sum, { previousVersion }) => sum + (previousVersion > 0 ? 2 : 1), 0);
  const holdRow = ({ scope, expiresAtMs, orderId }: HoldKey): unknown[] => [scope, expiresAtMs, orderId];
  const tables = [
    changes.items.map(({ item, previousVersion }) => [...itemToRow(item), previousVersion]),
    changes.ledger.map(entryToRow),
    [...changes.newOrders, ...changes.changedOrders].map((order) => [order.id, JSON.stringify(order)]),
    changes.tallies,
    changes.addedHolds.map(holdRow),
    changes.removedHolds.map(holdRow),
    changes.receipts.map(([key, receipt]) => [key, JSON.stringify(receipt)]),
  ].map((rows) => literal(rows.length > 0 ? JSON.stringify(rows) : undefined));
  return `CALL stocklock_commit_v1(${literal(inventory)}, ${notAfterMs}, ${inTransaction}, ${itemRows}, ${tables.join(',')})`;
}

export const items = (inventory: string, afterSku: string, limit: number): string => `
  SELECT ${bytes(ITEM_ROW)} FROM stocklock_items FORCE INDEX (PRIMARY)
  WHERE inventory = ${literal(inventory)} AND sku > ${literal(afterSku)} ORDER BY sku LIMIT ${limit}`;

export const ledger = (inventory: string, ranges: VersionRange[]): string => `
  SELECT ${bytes(ENTRY_ROW)} FROM stocklock_ledger FORCE INDEX (PRIMARY)
  WHERE inventory = ${literal(inventory)}
    AND (${ranges.map(({ sku, from, to }) => `sku = ${literal(sku)} AND version BETWEEN ${from} AND ${to}`).join(' OR ')})
  ORDER BY sku, version`;

export const orders = (inventory: string, afterId: string, limit: number): string => `
  SELECT ${bytes('document')} FROM stocklock_orders FORCE INDEX (PRIMARY)
  WHERE inventory = ${literal(inventory)} AND id > ${literal(afterId)} ORDER BY id LIMIT ${limit}`;

export const inventoriesToExpire = (everything: Scope): string => `
  SELECT inventory FROM stocklock_holds WHERE scope = ${literal(everything)}
  GROUP BY inventory HAVING MIN(expires_at_ms) <= ${NOW_MS}`;

export const deleteReceipts = (olderThanMs: number, limit: number): string => `
  DELETE FROM stocklock_receipts WHERE created_at_ms <= ${NOW_MS} - ${olderThanMs} ORDER BY created_at_ms LIMIT ${limit}`;
