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

const ALLOW_SEVERAL_HOLDERS = [
  // Release 0.1.0 would not see the new leases. Without its procedures it takes no lock.
  'DROP PROCEDURE IF EXISTS stocklock_lock_enter_v1',
  'DROP PROCEDURE IF EXISTS stocklock_lock_follow_v1',
  'DROP PROCEDURE IF EXISTS stocklock_lock_renew_v1',
  'DROP PROCEDURE IF EXISTS stocklock_lock_release_v1',
  'DROP PROCEDURE IF EXISTS stocklock_lock_withdraw_v1',
  'DROP PROCEDURE IF EXISTS stocklock_lock_reap_v1',
  'DROP PROCEDURE IF EXISTS stocklock_lock_sweep_v1',
  `CREATE TABLE IF NOT EXISTS stocklock_leases (
    name VARBINARY(1024) NOT NULL,
    id VARBINARY(64) NOT NULL,
    permits INT NOT NULL,
    fence BIGINT NOT NULL,
    expires_at_ms BIGINT NOT NULL,
    holder BLOB NOT NULL COMMENT 'JSON: host, pid, function, request, remark',
    PRIMARY KEY (name, id)
  ) ENGINE = InnoDB`,
  `INSERT IGNORE INTO stocklock_leases
    SELECT name, owner, 1, fence, expires_at_ms, holder FROM stocklock_locks WHERE owner IS NOT NULL`,
  `ALTER TABLE stocklock_locks
    DROP owner, DROP holder,
    CHANGE expires_at_ms used_at_ms BIGINT NOT NULL DEFAULT 0,
    ADD claim_by_ms BIGINT NULL COMMENT 'when the first waiter is skipped, if there is room for it',
    ADD note_group VARBINARY(64) NULL,
    ADD note BLOB NULL`,
  'DELETE FROM stocklock_waiters WHERE joined_at_ms > 0',
  `ALTER TABLE stocklock_waiters
    DROP joined_at_ms,
    CHANGE ticket id VARBINARY(64) NOT NULL,
    CHANGE is_taken taken_by VARBINARY(64) NOT NULL DEFAULT '' COMMENT 'the holder that has its job',
    ADD permits INT NOT NULL,
    COMMENT 'Positions below 2^62 are for urgent waiters', AUTO_INCREMENT = 4611686018427387904`,
  'ALTER TABLE stocklock_results CHANGE ticket id VARBINARY(64) NOT NULL',
];

export const migrations: string[][] = [CREATE_TABLES, ALLOW_SEVERAL_HOLDERS];
