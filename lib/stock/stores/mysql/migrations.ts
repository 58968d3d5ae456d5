// A released migration never changes, so nothing is interpolated here.

// Names are binary UTF-8, because every collation that both servers have would merge some of them.
const CREATE_TABLES = [
  `CREATE TABLE IF NOT EXISTS stocklock_items (
    inventory VARBINARY(256) NOT NULL,
    sku VARBINARY(1020) NOT NULL,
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
  ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = utf8mb4`,
  `CREATE TABLE IF NOT EXISTS stocklock_ledger (
    inventory VARBINARY(256) NOT NULL,
    sku VARBINARY(1020) NOT NULL,
    version BIGINT NOT NULL,
    at_ms BIGINT NOT NULL,
    type VARCHAR(16) NOT NULL,
    available_delta BIGINT NOT NULL,
    held_delta BIGINT NOT NULL,
    sold_delta BIGINT NOT NULL,
    order_id VARCHAR(36) NULL,
    reason VARCHAR(255) NULL,
    PRIMARY KEY (inventory, sku, version)
  ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = utf8mb4`,
  `CREATE TABLE IF NOT EXISTS stocklock_orders (
    inventory VARBINARY(256) NOT NULL,
    id VARBINARY(36) NOT NULL,
    document MEDIUMTEXT NOT NULL,
    PRIMARY KEY (inventory, id)
  ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = utf8mb4`,
  `CREATE TABLE IF NOT EXISTS stocklock_tallies (
    inventory VARBINARY(256) NOT NULL,
    scope VARBINARY(2041) NOT NULL COMMENT 'SKU, byte 0x1F, customer',
    quantity BIGINT NOT NULL,
    PRIMARY KEY (inventory, scope)
  ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = utf8mb4`,
  `CREATE TABLE IF NOT EXISTS stocklock_holds (
    scope VARBINARY(2041) NOT NULL COMMENT 'SKU, byte 0x1F, customer',
    inventory VARBINARY(256) NOT NULL,
    expires_at_ms BIGINT NOT NULL,
    order_id VARBINARY(36) NOT NULL,
    PRIMARY KEY (scope, inventory, expires_at_ms, order_id)
  ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = utf8mb4`,
  `CREATE TABLE IF NOT EXISTS stocklock_receipts (
    inventory VARBINARY(256) NOT NULL,
    receipt_key VARBINARY(1040) NOT NULL,
    created_at_ms BIGINT NOT NULL,
    document MEDIUMTEXT NOT NULL,
    PRIMARY KEY (inventory, receipt_key),
    KEY by_age (created_at_ms)
  ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = utf8mb4`,
];

const FORMAT_2 = [
  // Format 1's writers do not guard orders. Without their procedure they answer 503.
  'DROP PROCEDURE IF EXISTS stocklock_commit_v1',
  `ALTER TABLE stocklock_items
    ADD COLUMN lowest_sold BIGINT NOT NULL DEFAULT 0 COMMENT 'Negative where format 1 left sold negative',
    ADD COLUMN unlimited BOOLEAN NOT NULL DEFAULT FALSE,
    ADD COLUMN takes TEXT NULL COMMENT 'JSON',
    ADD COLUMN deleted BOOLEAN NOT NULL DEFAULT FALSE`,
  'UPDATE stocklock_items SET lowest_sold = sold WHERE sold < 0',
  `ALTER TABLE stocklock_items
    ADD CONSTRAINT stocklock_no_negative_count CHECK (available + held >= 0 AND held >= 0 AND sold >= lowest_sold)`,
  `ALTER TABLE stocklock_orders
    ADD COLUMN reference VARBINARY(1020) AS (JSON_VALUE(document, '$.reference')) STORED INVISIBLE,
    ADD COLUMN customer VARBINARY(1020) AS (JSON_VALUE(document, '$.customer')) STORED INVISIBLE,
    ADD COLUMN status VARBINARY(16) AS (JSON_VALUE(document, '$.status')) STORED INVISIBLE,
    ADD KEY by_reference (inventory, reference, id),
    ADD KEY by_customer (inventory, customer, id),
    ADD KEY by_status (inventory, status, id)`,
  `CREATE TABLE IF NOT EXISTS stocklock_inventories (
    inventory VARBINARY(256) NOT NULL,
    events BIGINT NOT NULL,
    orders BIGINT NOT NULL,
    task VARBINARY(64) NOT NULL,
    PRIMARY KEY (inventory)
  ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC`,
  `CREATE TABLE IF NOT EXISTS stocklock_events (
    inventory VARBINARY(256) NOT NULL,
    last_event BIGINT NOT NULL,
    batch MEDIUMBLOB NOT NULL COMMENT 'The events of one commit: JSON, deflated, in base64',
    PRIMARY KEY (inventory, last_event)
  ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC`,
];

export const migrations: string[][] = [CREATE_TABLES, FORMAT_2];
