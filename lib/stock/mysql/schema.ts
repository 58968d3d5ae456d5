import { procedure, type Schema } from '../../db/migrations.ts';
import { NOW_MS } from '../../db/mysql.ts';

// Names are binary UTF-8, because every collation that both servers have would merge some of them.
const INVENTORY = 'inventory VARBINARY(256) NOT NULL';
const SKU = 'sku VARBINARY(1020) NOT NULL';
const SCOPE = "scope VARBINARY(2041) NOT NULL COMMENT 'SKU, byte 0x1F, customer'";
const OPTIONS = 'ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = utf8mb4';

const TABLES = [
  `CREATE TABLE IF NOT EXISTS stocklock_items (
    ${INVENTORY},
    ${SKU},
    version BIGINT NOT NULL,
    available BIGINT NOT NULL,
    held BIGINT NOT NULL,
    sold BIGINT NOT NULL,
    limit_per_customer BIGINT NULL,
    sale_starts_at_ms BIGINT NULL,
    sale_ends_at_ms BIGINT NULL,
    paused BOOLEAN NOT NULL,
    import_id VARCHAR(32) NULL,
    PRIMARY KEY (inventory, sku)
  ) ${OPTIONS}`,
  `CREATE TABLE IF NOT EXISTS stocklock_ledger (
    ${INVENTORY},
    ${SKU},
    version BIGINT NOT NULL,
    at_ms BIGINT NOT NULL,
    type VARCHAR(16) NOT NULL,
    available_delta BIGINT NOT NULL,
    held_delta BIGINT NOT NULL,
    sold_delta BIGINT NOT NULL,
    order_id VARCHAR(36) NULL,
    reason VARCHAR(255) NULL,
    PRIMARY KEY (inventory, sku, version)
  ) ${OPTIONS}`,
  `CREATE TABLE IF NOT EXISTS stocklock_orders (
    ${INVENTORY},
    id VARBINARY(36) NOT NULL,
    document MEDIUMTEXT NOT NULL,
    PRIMARY KEY (inventory, id)
  ) ${OPTIONS}`,
  `CREATE TABLE IF NOT EXISTS stocklock_tallies (
    ${INVENTORY},
    ${SCOPE},
    quantity BIGINT NOT NULL,
    PRIMARY KEY (inventory, scope)
  ) ${OPTIONS}`,
  `CREATE TABLE IF NOT EXISTS stocklock_holds (
    ${SCOPE},
    ${INVENTORY},
    expires_at_ms BIGINT NOT NULL,
    order_id VARBINARY(36) NOT NULL,
    PRIMARY KEY (scope, inventory, expires_at_ms, order_id)
  ) ${OPTIONS}`,
  `CREATE TABLE IF NOT EXISTS stocklock_receipts (
    ${INVENTORY},
    receipt_key VARBINARY(1040) NOT NULL,
    created_at_ms BIGINT NOT NULL,
    document MEDIUMTEXT NOT NULL,
    PRIMARY KEY (inventory, receipt_key),
    KEY by_age (created_at_ms)
  ) ${OPTIONS}`,
];

const TEXT = 'VARCHAR(520) CHARACTER SET utf8mb4';
const JSON_TEXT = 'LONGTEXT CHARACTER SET utf8mb4';

/** A parameter that holds a JSON array of arrays, as a table named `given`. */
function given(parameter: string, columns: Record<string, string>): string {
  const paths = Object.entries(columns).map(([name, type], index) => `${name} ${type} PATH '$[${index}]'`);
  return `JSON_TABLE(${parameter}, '$[*]' COLUMNS (${paths.join(', ')})) AS given`;
}

const ITEM = {
  sku: TEXT,
  version: 'BIGINT',
  available: 'BIGINT',
  held: 'BIGINT',
  sold: 'BIGINT',
  limit_per_customer: 'BIGINT',
  sale_starts_at_ms: 'BIGINT',
  sale_ends_at_ms: 'BIGINT',
  paused: 'INT',
  import_id: TEXT,
};
const ENTRY = {
  sku: TEXT,
  version: 'BIGINT',
  at_ms: 'BIGINT',
  type: TEXT,
  available_delta: 'BIGINT',
  held_delta: 'BIGINT',
  sold_delta: 'BIGINT',
  order_id: TEXT,
  reason: TEXT,
};
const HOLD = { scope: TEXT, expires_at_ms: 'BIGINT', order_id: TEXT };
const DOCUMENT = { id: TEXT, document: JSON_TEXT };

// An item whose version has moved would get a NULL one, which the table refuses.
const UPSERT_ITEMS = `
  INSERT INTO stocklock_items
    SELECT p_inventory, ${Object.keys(ITEM).map((column) => `given.${column}`)}
    FROM ${given('p_items', { ...ITEM, previous_version: 'BIGINT' })}
    ON DUPLICATE KEY UPDATE version = IF(stocklock_items.version = given.previous_version, given.version, NULL),
      ${Object.keys(ITEM)
        .slice(2)
        .map((column) => `${column} = given.${column}`)};`;

/**
 * Knows no business rule. Returns 1, or 0 after rolling back. It is a procedure because a batch of
 * statements stays open after an error, and the next transaction would commit the half that ran.
 */
const COMMIT = procedure(
  'stocklock_commit_v1',
  `(p_inventory VARBINARY(256), p_not_after_ms BIGINT, p_in_transaction BOOLEAN, p_item_rows INT,
    p_items ${JSON_TEXT}, p_ledger ${JSON_TEXT}, p_orders ${JSON_TEXT},
    p_tallies ${JSON_TEXT}, p_added_holds ${JSON_TEXT}, p_removed_holds ${JSON_TEXT}, p_receipts ${JSON_TEXT})
  SQL SECURITY INVOKER
  BEGIN
    DECLARE v_now BIGINT DEFAULT ${NOW_MS};
    DECLARE refused CONDITION FOR SQLSTATE '45000';
    -- A NULL version, a duplicate key, a lock wait that timed out, or a deadlock.
    DECLARE EXIT HANDLER FOR refused, 1048, 1062, 1205, 1213 BEGIN ROLLBACK; SELECT 0; END;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;

    IF NOT p_in_transaction THEN START TRANSACTION; END IF;
    IF p_items IS NOT NULL THEN
      ${UPSERT_ITEMS}
      IF ROW_COUNT() <> p_item_rows THEN SIGNAL refused; END IF;
    END IF;
    IF p_receipts IS NOT NULL THEN
      INSERT INTO stocklock_receipts SELECT p_inventory, id, v_now, document FROM ${given('p_receipts', DOCUMENT)};
    END IF;
    IF p_ledger IS NOT NULL THEN
      INSERT INTO stocklock_ledger SELECT p_inventory, given.* FROM ${given('p_ledger', ENTRY)};
    END IF;
    IF p_orders IS NOT NULL THEN
      INSERT INTO stocklock_orders SELECT p_inventory, given.* FROM ${given('p_orders', DOCUMENT)}
        ON DUPLICATE KEY UPDATE document = given.document;
    END IF;
    IF p_tallies IS NOT NULL THEN
      INSERT INTO stocklock_tallies
        SELECT p_inventory, given.* FROM ${given('p_tallies', { scope: TEXT, quantity: 'BIGINT' })}
        ON DUPLICATE KEY UPDATE quantity = given.quantity;
    END IF;
    IF p_added_holds IS NOT NULL THEN
      INSERT INTO stocklock_holds
        SELECT scope, p_inventory, expires_at_ms, order_id FROM ${given('p_added_holds', HOLD)};
    END IF;
    IF p_removed_holds IS NOT NULL THEN
      DELETE hold FROM ${given('p_removed_holds', HOLD)}
        STRAIGHT_JOIN stocklock_holds AS hold FORCE INDEX (PRIMARY)
          ON hold.scope = CAST(given.scope AS BINARY) AND hold.inventory = p_inventory
          AND hold.expires_at_ms = given.expires_at_ms AND hold.order_id = CAST(given.order_id AS BINARY);
    END IF;
    SELECT ${NOW_MS} INTO v_now;
    IF v_now > p_not_after_ms THEN SIGNAL refused; END IF;
    COMMIT;
    SELECT 1;
  END`,
);

export const stockSchema: Schema = { component: 'stock', migrations: [[...TABLES, ...COMMIT]] };
