import type { Procedure } from '../../../db/migrations.ts';
import { type Connection, ER_LOCK_DEADLOCK, literal, NOW_MS, query } from '../../../db/mysql.ts';
import { inventoryClosed, outcomeUnknown } from '../../errors.ts';
import type { HoldKey, Scope } from '../../records.ts';
import { failureOf, knownFailure } from '../conditions.ts';
import { entryRows, itemRows, orderDocument, packBatch, type RowFormat } from '../rows.ts';
import { type Commit, countNewOrders, numbered, type Verdict, wanting } from '../store.ts';
import { type LoadedRow, toSnapshot } from './sql.ts';

// The guarded commit. It is a procedure because a batch of statements stays open after an error, and the next
// transaction would commit the half that ran. Each list is a parameter that holds a JSON array of rows.

/** `continue` commits a transaction that holds row locks. `rehearse` makes every write and keeps none. */
export type Mode = 'commit' | 'guess' | 'continue' | 'rehearse';

/** Our own number, for an inventory that another task has closed. */
const ER_CLOSED = 45001;

const TEXT = 'VARCHAR(520) CHARACTER SET utf8mb4';
const LONG_TEXT = 'LONGTEXT CHARACTER SET utf8mb4';

/** A list as a table named `given`. */
function given(list: string, columns: Record<string, string>): string {
  const paths = Object.entries(columns).map(([name, type], index) => `${name} ${type} PATH '$[${index}]'`);
  return `JSON_TABLE(${list}, '$[*]' COLUMNS (${paths.join(', ')})) AS given`;
}

const columnsOf = ({ columns }: RowFormat<unknown>): Record<string, string> =>
  Object.fromEntries(columns.map(({ name, isText }) => [name, isText ? TEXT : 'BIGINT']));

const ITEM = { ...columnsOf(itemRows), takes: LONG_TEXT };
const ITEM_NAMES = Object.keys(ITEM);
const HOLD = { scope: TEXT, expires_at_ms: 'BIGINT', order_id: TEXT };

/** For each kind of record, its key and its version as `record`, which is NULL if there is none. */
const GUARDED = {
  items: { key: 'sku', version: 'record.version' },
  orders: {
    key: 'id',
    version: "IF(record.id IS NULL, NULL, IFNULL(JSON_EXTRACT(record.document, '$.version') + 0, 1))",
  },
  tallies: { key: 'scope', version: 'record.quantity' },
  receipts: { key: 'receipt_key', version: 'record.created_at_ms' },
};
type Kind = keyof typeof GUARDED;

const expectedAndFound = (kind: Kind): string => `
  ${given(`p_expected_${kind}`, { name: TEXT, version: 'BIGINT' })}
  LEFT JOIN stocklock_${kind} AS record FORCE INDEX (PRIMARY)
    ON record.inventory = p_inventory AND record.${GUARDED[kind].key} = CAST(given.name AS BINARY)`;

// It never waits for a row: another writer is about to change it, and anybody else may keep it for minutes.
// MySQL is told so by NOWAIT. MariaDB, which has none in procedures, is told by a timeout of 0.
const lockAndCompare = (kind: Kind): string => `
  IF p_expected_${kind} IS NOT NULL THEN
    SELECT SUM(IFNULL(${GUARDED[kind].version}, 0) <> given.version) INTO v_differences
      FROM ${expectedAndFound(kind)} FOR UPDATE /*!80000 OF record NOWAIT */;
    IF v_differences > 0 THEN SIGNAL stale; END IF;
  END IF;`;

const listLocked = (kind: Kind): string => `
  SELECT '${kind}', CAST(given.name AS BINARY) FROM ${expectedAndFound(kind)}
    WHERE given.version <> 0 AND record.inventory IS NULL FOR UPDATE /*!80000 OF record */ SKIP LOCKED;`;

const listFound = (kind: Kind, value: string): string => `
  SELECT '${kind}', record.${GUARDED[kind].key}, CAST(record.${value} AS BINARY) FROM ${given(`p_${kind}`, { name: TEXT })}
    STRAIGHT_JOIN stocklock_${kind} AS record FORCE INDEX (PRIMARY)
      ON record.inventory = p_inventory AND record.${GUARDED[kind].key} = CAST(given.name AS BINARY)`;

/** Deletes the rows whose primary keys are listed. */
function remove(table: string, key: Record<string, string>): string {
  const matches = Object.entries(key).map(
    ([name, type]) => `record.${name} = ${type === TEXT ? `CAST(given.${name} AS BINARY)` : `given.${name}`}`,
  );
  return `
  IF p_removed_${table} IS NOT NULL THEN
    DELETE record FROM ${given(`p_removed_${table}`, key)}
      STRAIGHT_JOIN stocklock_${table} AS record FORCE INDEX (PRIMARY)
        ON record.inventory = p_inventory AND ${matches.join(' AND ')};
  END IF;`;
}

const REMOVED = {
  holds: HOLD,
  orders: { id: TEXT },
  ledger: { sku: TEXT, version: 'BIGINT' },
  events: { last_event: 'BIGINT' },
};

// A record that was expected absent and is now written needs no look first: if it exists, its row is given a
// NULL, which the table refuses.
const WRITE = `
  IF p_items IS NOT NULL THEN
    INSERT INTO stocklock_items (inventory, ${ITEM_NAMES}, lowest_sold)
      SELECT p_inventory, ${ITEM_NAMES.map((name) => `given.${name}`)}, IF(given.is_new, 0, LEAST(given.sold, 0))
      FROM ${given('p_items', { is_new: 'INT', ...ITEM })}
      ON DUPLICATE KEY UPDATE version = IF(given.is_new, NULL, given.version),
        ${ITEM_NAMES.slice(2).map((name) => `${name} = given.${name}`)};
  END IF;
  IF p_receipts IS NOT NULL THEN
    INSERT INTO stocklock_receipts (inventory, receipt_key, created_at_ms, document)
      SELECT p_inventory, name, v_now, document FROM ${given('p_receipts', { name: TEXT, document: LONG_TEXT })};
  END IF;
  IF p_tallies IS NOT NULL THEN
    INSERT INTO stocklock_tallies (inventory, scope, quantity)
      SELECT p_inventory, given.scope, given.quantity
      FROM ${given('p_tallies', { scope: TEXT, quantity: 'BIGINT', is_new: 'INT' })}
      ON DUPLICATE KEY UPDATE quantity = IF(given.is_new AND stocklock_tallies.quantity <> 0, NULL, given.quantity);
  END IF;
  IF p_ledger IS NOT NULL THEN
    INSERT INTO stocklock_ledger
      SELECT p_inventory, given.* FROM ${given('p_ledger', columnsOf(entryRows))};
  END IF;
  IF p_orders IS NOT NULL THEN
    INSERT INTO stocklock_orders (inventory, id, document)
      SELECT p_inventory, given.id, given.document
      FROM ${given('p_orders', { is_new: 'INT', id: TEXT, document: LONG_TEXT })}
      ON DUPLICATE KEY UPDATE document = IF(given.is_new, NULL, given.document);
  END IF;
  IF p_added_holds IS NOT NULL THEN
    INSERT INTO stocklock_holds
      SELECT scope, p_inventory, expires_at_ms, order_id FROM ${given('p_added_holds', HOLD)};
  END IF;`;

// The inventory's row stays locked until the commit, so events are numbered in the order in which they appear.
const APPEND_EVENTS = `
  IF p_events IS NOT NULL THEN
    INSERT INTO stocklock_inventories VALUES (p_inventory, p_new_events, p_new_orders, '')
      ON DUPLICATE KEY UPDATE events = events + p_new_events, orders = orders + p_new_orders;
  END IF;
  SELECT MAX(events) - p_new_events, IFNULL(MAX(task), '') INTO v_events_before, v_task
    FROM stocklock_inventories WHERE inventory = p_inventory FOR UPDATE;
  IF v_task <> p_task THEN SIGNAL SQLSTATE '45001' SET MYSQL_ERRNO = ${ER_CLOSED}; END IF;
  IF p_events IS NOT NULL THEN
    INSERT INTO stocklock_events
      SELECT p_inventory, v_events_before + last_event, batch
      FROM ${given('p_events', { last_event: 'BIGINT', batch: LONG_TEXT })};
  END IF;`;

const LISTS = [
  ...Object.keys(GUARDED).map((kind) => `expected_${kind}`),
  ...Object.keys(REMOVED).map((table) => `removed_${table}`),
  ...['items', 'receipts', 'ledger', 'orders', 'tallies', 'added_holds', 'events'],
];

/** Our own signal, a NULL, a duplicate key, a deadlock, and MariaDB's word for a row that changed. */
const STALE_ERRORS = [1644, 1048, 1062, ER_LOCK_DEADLOCK, 1020];
const LOCK_ERRORS = [1205, 3572];
/** Out of range, too long, and a failed CHECK on MySQL and on MariaDB. One job is at fault, not the server. */
const BAD_DATA_ERRORS = [1264, 1406, 3819, 4025];
const ER_TABLES_LOCKED = 1223;

/** Returns the records that were locked or that a guess missed, and last (error number, message), which is 0 after a commit. */
export const COMMIT: Procedure = {
  name: 'stocklock_commit_v2',
  parameters: `p_inventory VARBINARY(256), p_mode VARCHAR(8), p_from_ms BIGINT, p_until_ms BIGINT,
    p_task VARBINARY(64), p_new_events INT, p_new_orders INT,
    ${LISTS.map((list) => `p_${list} ${LONG_TEXT}`)}`,
  body: `BEGIN
    DECLARE v_now BIGINT DEFAULT ${NOW_MS};
    DECLARE v_differences, v_error INT DEFAULT 0;
    DECLARE v_message TEXT;
    DECLARE v_events_before BIGINT;
    DECLARE v_task VARBINARY(64);
    DECLARE v_row_wait BIGINT DEFAULT @@innodb_lock_wait_timeout;
    DECLARE v_table_wait BIGINT DEFAULT @@lock_wait_timeout;
    DECLARE stale CONDITION FOR SQLSTATE '45000';

    -- The server must give up before its client does, or it would keep the abandoned session waiting.
    SET SESSION innodb_lock_wait_timeout = 1 /*M! - 1 */, SESSION lock_wait_timeout = 1;
    BEGIN
      DECLARE EXIT HANDLER FOR SQLEXCEPTION
        GET DIAGNOSTICS CONDITION 1 v_error = MYSQL_ERRNO, v_message = MESSAGE_TEXT;
      IF p_mode <> 'continue' THEN
        -- At this level, a lock on a missing row keeps it missing.
        SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
        START TRANSACTION;
      END IF;
      ${(Object.keys(GUARDED) as Kind[]).map(lockAndCompare).join('')}
      SET SESSION innodb_lock_wait_timeout = 1;
      ${Object.entries(REMOVED)
        .map(([table, key]) => remove(table, key))
        .join('')}
      ${WRITE}
      ${APPEND_EVENTS}
      SELECT ${NOW_MS} INTO v_now;
      IF v_now < p_from_ms OR v_now >= p_until_ms THEN SIGNAL stale; END IF;
      IF p_mode = 'rehearse' THEN
        ROLLBACK;
        START TRANSACTION;
        REPLACE INTO stocklock_receipts VALUES (p_inventory, '', v_now, '{}');
      END IF;
    END;

    IF v_error = 0 THEN COMMIT; ELSE ROLLBACK; END IF;
    IF p_mode = 'guess' AND v_error IN (${STALE_ERRORS}) THEN
      BEGIN
        DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN END;
        ${listFound('receipts', 'document')} UNION ALL ${listFound('tallies', 'quantity')};
      END;
    ELSEIF v_error IN (${LOCK_ERRORS}) THEN
      BEGIN
        DECLARE EXIT HANDLER FOR SQLEXCEPTION SET v_error = ${ER_TABLES_LOCKED};
        ${(['items', 'orders', 'tallies'] as const).map(listLocked).join('')}
      END;
      ROLLBACK;
    END IF;
    SET SESSION innodb_lock_wait_timeout = v_row_wait, SESSION lock_wait_timeout = v_table_wait;
    SELECT v_error, v_message;
  END`,
};

export function commitSql(inventory: string, commit: Commit, mode: Mode): string {
  const { expect, writes } = commit;
  const batches = numbered(writes.events);
  const lookedUp = <Key>(expected: Iterable<[Key, number]>, written: { has(key: Key): boolean }): unknown[] =>
    [...expected].filter(([key, version]) => version !== 0 || !written.has(key));
  const isNew = <Key>(expected: Map<Key, number>, key: Key): number => Number(expected.get(key) === 0);
  const holdRow = ({ scope, expiresAtMs, orderId }: HoldKey): unknown[] => [scope, expiresAtMs, orderId];
  const lists = [
    lookedUp(expect.items, new Set(writes.items.map(({ sku }) => sku))),
    lookedUp(expect.orders, new Set(writes.orders.map(({ id }) => id))),
    lookedUp(expect.tallies, writes.tallies),
    lookedUp(
      expect.absentReceipts.map((key) => [key, 0]),
      writes.receipts,
    ),
    writes.removedHolds.map(holdRow),
    (writes.removedOrders ?? []).map(({ id }) => [id]),
    (writes.removedEntries ?? []).map(({ sku, version }) => [sku, version]),
    (writes.removedEvents ?? []).map(({ last }) => [last]),
    writes.items.map((item) => [isNew(expect.items, item.sku), ...itemRows.toRow(item)]),
    Array.from(writes.receipts, ([key, receipt]) => [key, JSON.stringify(receipt)]),
    writes.ledger.map(entryRows.toRow),
    writes.orders.map((order) => [isNew(expect.orders, order.id), order.id, orderDocument(order)]),
    Array.from(writes.tallies, ([scope, quantity]) => [scope, quantity, isNew(expect.tallies, scope)]),
    writes.addedHolds.map(holdRow),
    batches.map((batch) => [batch.last, packBatch(batch)]),
  ].map((rows) => literal(rows.length > 0 ? JSON.stringify(rows) : undefined));
  const guard = [expect.fromMs, expect.untilMs, literal(expect.task ?? '')];
  const growth = [batches.at(-1)?.last ?? 0, countNewOrders(commit)];
  return `CALL ${COMMIT.name}(${literal(inventory)}, '${mode}', ${guard}, ${growth}, ${lists})`;
}

/** Every failure that the procedure reports has been rolled back. Only a missing report leaves doubt. */
export async function sendCommit(connection: Connection, sql: string): Promise<Verdict> {
  const results = await query<unknown[]>(connection, sql).catch((error: unknown) => {
    throw knownFailure(error) ?? outcomeUnknown(error);
  });
  const rows = results.filter(Array.isArray).flat();
  const [errno, message] = rows.pop() as [number, string];
  if (errno === 0) return 'committed';
  if (STALE_ERRORS.includes(errno))
    return rows.length > 0 ? { found: toSnapshot(wanting(), rows as LoadedRow[], false) } : 'stale';
  if (errno === ER_CLOSED) throw inventoryClosed();
  if (!LOCK_ERRORS.includes(errno)) {
    const error = Object.assign(new Error(message), { errno });
    throw BAD_DATA_ERRORS.includes(errno) ? error : failureOf(error);
  }
  const locked = { items: new Set<string>(), orders: new Set<string>(), tallies: new Set<Scope>() };
  for (const [kind, key] of rows as [keyof typeof locked, Scope][]) locked[kind].add(key);
  return { locked };
}
