// A released migration never changes, so nothing is interpolated here.

// Names are binary, because every collation that both servers have would merge some of them.
const CREATE_TABLES = [
  `CREATE TABLE IF NOT EXISTS stocklock_locks (
    name VARBINARY(1024) NOT NULL PRIMARY KEY,
    owner VARBINARY(64) NULL,
    fence BIGINT NOT NULL DEFAULT 0,
    expires_at_ms BIGINT NOT NULL DEFAULT 0 COMMENT 'or when it was released',
    holder BLOB NULL COMMENT 'JSON: host, pid, function, request, remark',
    KEY by_expiry (expires_at_ms)
  ) ENGINE = InnoDB`,
  `CREATE TABLE IF NOT EXISTS stocklock_waiters (
    position BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    name VARBINARY(1024) NOT NULL,
    ticket VARBINARY(64) NOT NULL,
    is_taken BOOLEAN NOT NULL DEFAULT FALSE,
    joined_at_ms BIGINT NOT NULL,
    keep_until_ms BIGINT NOT NULL,
    job_group VARBINARY(64) NULL,
    job LONGBLOB NULL,
    UNIQUE KEY by_ticket (ticket),
    KEY queue (name, is_taken, position)
  ) ENGINE = InnoDB`,
  `CREATE TABLE IF NOT EXISTS stocklock_results (
    ticket VARBINARY(64) NOT NULL PRIMARY KEY,
    result LONGBLOB NULL COMMENT 'NULL when the ticket was skipped',
    expires_at_ms BIGINT NOT NULL,
    KEY by_expiry (expires_at_ms)
  ) ENGINE = InnoDB`,
];

// Positions below this are for urgent waiters.
const RESERVE_URGENT_POSITIONS = ['ALTER TABLE stocklock_waiters AUTO_INCREMENT = 4611686018427387904'];

export const migrations: string[][] = [CREATE_TABLES, RESERVE_URGENT_POSITIONS];
