import { literal, NOW_MS, type Prepared } from '../../../db/mysql.ts';
import { unavailable } from '../../errors.ts';
import { ALL, type HoldKey, type OrderKey, type Scope, scopeOf } from '../../records.ts';
import { unsafe } from '../conditions.ts';
import { entryRows, itemRows, parseOrder, type RowFormat } from '../rows.ts';
import {
  DELETE_BATCH,
  EXPIRY_PAGE,
  emptySnapshot,
  SCAN_PAGE,
  type Snapshot,
  type VersionRange,
  type Wanted,
} from '../store.ts';

// Text is selected as bytes, which reach us unchanged whatever the connection's character set.

export type LoadedRow = [kind: 'server' | keyof Wanted, key: string, value: string];

const bytes = (expression: string): string => `CAST(${expression} AS BINARY)`;
const oneOf = (values: Set<string>, write = literal): string =>
  `IN (${Array.from(values, (value) => write(value)).join(',')})`;

function rowAsJson({ columns }: RowFormat<unknown>): string {
  const cells = columns.map(({ name, isText }) =>
    isText ? `CONVERT(${name} USING utf8mb4)` : `${name} + 0`,
  );
  return bytes(`JSON_ARRAY(${cells})`);
}

const ITEM_ROW = rowAsJson(itemRows);
const ENTRY_ROW = rowAsJson(entryRows);

/** The same through any address, and different for a copy of the data on another server. UUID() ends in the host's own id. */
export const IDENTIFY = `SELECT CAST(
  CONCAT_WS(' ', @@hostname, RIGHT(UUID(), 12), @@port, @@datadir, DATABASE() /*!80000 , @@server_uuid */) AS BINARY)`;

/** `read-only`, the name of a setting under which a commit may not have reached the disk, or `ok`. */
const SERVER_STATE = `CASE
  WHEN @@read_only OR @@innodb_read_only THEN 'read-only'
  WHEN @@innodb_flush_log_at_trx_commit NOT IN (1, 3) THEN 'innodb_flush_log_at_trx_commit'
  WHEN @@log_bin AND @@sync_binlog <> 1 THEN 'sync_binlog'
  ELSE 'ok' END`;

/** A single statement reads a single snapshot, with no transaction to leave open. */
export function load(inventory: string, wanted: Wanted, write = literal): string {
  const byKey = (kind: keyof Wanted, key: string, value: string): string | false =>
    wanted[kind].size > 0 &&
    `SELECT '${kind}', ${key}, ${value} FROM stocklock_${kind} FORCE INDEX (PRIMARY)
     WHERE inventory = ${write(inventory)} AND ${key} ${oneOf(wanted[kind], write)}`;

  return [
    `SELECT 'server', ${bytes(SERVER_STATE)}, ${bytes(NOW_MS)}`,
    byKey('items', 'sku', ITEM_ROW),
    byKey('orders', 'id', bytes('document')),
    byKey('tallies', 'scope', bytes('quantity')),
    byKey('receipts', 'receipt_key', bytes('document')),
    wanted.expiredHolds.size > 0 &&
      `(SELECT 'expiredHolds', scope, order_id FROM stocklock_holds
        WHERE scope ${oneOf(wanted.expiredHolds, write)} AND inventory = ${write(inventory)} AND expires_at_ms <= ${NOW_MS} LIMIT ${EXPIRY_PAGE})`,
  ]
    .filter(Boolean)
    .join(' UNION ALL ');
}

/** Parsing is most of what a read of one record costs. Larger ones have too many shapes to prepare. */
export function read(inventory: string, wanted: Wanted): string | Prepared {
  if (Object.values(wanted).some(({ size }) => size > 1)) return load(inventory, wanted);
  const values: Buffer[] = [];
  const sql = load(inventory, wanted, (value = '') => {
    values.push(Buffer.from(value));
    return '?';
  });
  return { sql, values };
}

export function toSnapshot(wanted: Wanted, rows: LoadedRow[], mustBeSafe: boolean): Snapshot {
  const snapshot = emptySnapshot(0, wanted);
  for (const [kind, key, value] of rows) {
    if (kind === 'items') snapshot.items.set(key, itemRows.parse(value));
    else if (kind === 'orders') snapshot.orders.set(key, parseOrder(value));
    else if (kind === 'tallies') snapshot.tallies.set(key as Scope, Number(value));
    else if (kind === 'receipts') snapshot.receipts.set(key, JSON.parse(value));
    else if (kind === 'expiredHolds') snapshot.expiredHolds.push({ scope: key as Scope, orderId: value });
    else if (key === 'read-only') throw unavailable('read-only', 'The MySQL server is read-only');
    else if (key !== 'ok' && mustBeSafe) throw unsafe('MySQL', `Set ${key} to 1`);
    else snapshot.nowMs = Number(value);
  }
  return snapshot;
}

/** The primary key gives every session the same locking order. */
export const lockItems = (inventory: string, skus: Set<string>): string =>
  skus.size === 0
    ? 'DO 0'
    : `SELECT 1 FROM stocklock_items FORCE INDEX (PRIMARY)
       WHERE inventory = ${literal(inventory)} AND sku ${oneOf(skus)} FOR UPDATE`;

export const items = (inventory: string, afterSku: string, limit: number): string => `
  SELECT ${ITEM_ROW} FROM stocklock_items FORCE INDEX (PRIMARY)
  WHERE inventory = ${literal(inventory)} AND sku > ${literal(afterSku)} ORDER BY sku LIMIT ${limit}`;

export const ledger = (inventory: string, ranges: VersionRange[]): string => `
  SELECT ${ENTRY_ROW} FROM stocklock_ledger FORCE INDEX (PRIMARY)
  WHERE inventory = ${literal(inventory)}
    AND (${ranges.map(({ sku, from, to }) => `sku = ${literal(sku)} AND version BETWEEN ${from} AND ${to}`).join(' OR ')})
  ORDER BY sku, version`;

export const orders = (inventory: string, afterId: string, limit: number, key?: OrderKey): string => `
  SELECT ${bytes('document')} FROM stocklock_orders FORCE INDEX (${key ? `by_${key[0]}` : 'PRIMARY'})
  WHERE inventory = ${literal(inventory)} ${key ? `AND ${key[0]} = ${literal(key[1])}` : ''} AND id > ${literal(afterId)}
  ORDER BY id LIMIT ${limit}`;

export function events(inventory: string, from: number, to: number): string {
  const batches = `SELECT last_event, batch FROM stocklock_events WHERE inventory = ${literal(inventory)}`;
  return `(${batches} AND last_event >= ${from} AND last_event < ${to})
    UNION ALL (${batches} AND last_event >= ${to} ORDER BY last_event LIMIT 1)`;
}

export const receipts = (inventory: string, afterKey = ''): string => `
  SELECT receipt_key, ${bytes('document')} FROM stocklock_receipts FORCE INDEX (PRIMARY)
  WHERE inventory = ${literal(inventory)} AND receipt_key > ${literal(afterKey)}
  ORDER BY receipt_key LIMIT ${SCAN_PAGE}`;

export const state = (inventory: string): string =>
  `SELECT events, orders, task FROM stocklock_inventories WHERE inventory = ${literal(inventory)}`;

export const tallies = (inventory: string, afterScope = ''): string => `
  SELECT scope, quantity FROM stocklock_tallies FORCE INDEX (PRIMARY)
  WHERE inventory = ${literal(inventory)} AND scope > ${literal(afterScope)} ORDER BY scope LIMIT ${10 * SCAN_PAGE}`;

export function holds(inventory: string, after?: HoldKey): string {
  const { scope, expiresAtMs, orderId } = after ?? { scope: '', expiresAtMs: 0, orderId: '' };
  const sameScope = `scope = ${literal(scope)} AND inventory = ${literal(inventory)}`;
  return `
    SELECT scope, expires_at_ms, order_id FROM stocklock_holds FORCE INDEX (PRIMARY)
    WHERE ${sameScope} AND expires_at_ms = ${expiresAtMs} AND order_id > ${literal(orderId)}
      OR ${sameScope} AND expires_at_ms > ${expiresAtMs}
      OR scope > ${literal(scope)} AND inventory = ${literal(inventory)}
    ORDER BY scope, inventory, expires_at_ms, order_id LIMIT ${10 * SCAN_PAGE}`;
}

export const inventories = (after: string, limit: number): string => `
  SELECT inventory FROM stocklock_items WHERE inventory > ${literal(after)}
  GROUP BY inventory ORDER BY inventory LIMIT ${limit}`;

export const INVENTORIES_TO_EXPIRE = `
  SELECT inventory FROM stocklock_holds WHERE scope = ${literal(scopeOf(ALL))}
  GROUP BY inventory HAVING MIN(expires_at_ms) <= ${NOW_MS}`;

export const deleteReceipts = (olderThanMs: number): string => `
  DELETE FROM stocklock_receipts WHERE created_at_ms <= ${NOW_MS} - ${olderThanMs}
  ORDER BY created_at_ms LIMIT ${DELETE_BATCH}`;
