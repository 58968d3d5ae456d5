import type { Procedure } from '../../db/migrations.ts';
import { NOW_MS } from '../../db/mysql.ts';
import { CLAIM_WINDOW_MS, RESULT_TTL_MS } from '../backend.ts';
import { releaseUserLocks } from './crowd.ts';

/** A lock's row is kept this long, so that its fence grows even if the clock steps back. */
const IDLE_ROW_MS = 60_000;

/** A result of NULL says that its waiter was skipped. */
export const READ_RESULT = `
  SELECT IFNULL(CONCAT('served\\n', result), 'withdrawn') INTO v_status FROM stocklock_results WHERE id = p_id;`;

/** A waiter leaves without the lock's row, which a crowd would keep busy. */
const WITHDRAW = `
  DELETE FROM stocklock_waiters WHERE id = p_id AND taken_by = '';
  IF ROW_COUNT() = 1 THEN
    SET v_status = 'withdrawn';
  ELSE
    -- In this order, because a release turns a waiter into a result.
    SELECT IF(COUNT(*) = 1, 'waiting\\n0', 'missing') INTO v_status FROM stocklock_waiters WHERE id = p_id;
    ${READ_RESULT}
  END IF;`;

const RELEASE = `
  IF p_results IS NOT NULL THEN
    INSERT IGNORE INTO stocklock_results
      SELECT id, result, v_now + ${RESULT_TTL_MS} FROM JSON_TABLE(p_results, '$[*]' COLUMNS (
        id VARCHAR(64) CHARACTER SET utf8mb4 PATH '$[0]',
        result LONGTEXT CHARACTER SET utf8mb4 PATH '$[1]'
      )) AS given;
  END IF;
  IF p_group IS NOT NULL THEN DELETE FROM stocklock_waiters WHERE name = p_name AND taken_by = p_id; END IF;
  UPDATE stocklock_locks SET note_group = p_group, note = p_note,
    claim_by_ms = ${NOW_MS} + p_keep_lease_ms + ${CLAIM_WINDOW_MS} WHERE name = p_name;
  IF p_keep_lease_ms > 0 AND v_status = 'released' THEN
    UPDATE stocklock_leases SET expires_at_ms = v_now + p_keep_lease_ms WHERE name = p_name AND id = p_id;
  ELSE
    DELETE FROM stocklock_leases WHERE name = p_name AND id = p_id;
  END IF;`;

/** `p_results` is JSON: [[id, result], ...]. */
export const LEAVE: Procedure = {
  name: 'stocklock_lock_leave_v2',
  parameters: `p_name VARBINARY(1024), p_id VARBINARY(64), p_keep_lease_ms BIGINT,
    p_results LONGTEXT CHARACTER SET utf8mb4, p_group VARBINARY(64), p_note BLOB, p_is_alone BOOLEAN`,
  body: `BEGIN
    DECLARE v_now BIGINT DEFAULT ${NOW_MS};
    DECLARE v_status LONGBLOB;

    IF p_is_alone THEN START TRANSACTION; END IF;
    SELECT IF(expires_at_ms > v_now, 'released', 'missing') INTO v_status
      FROM stocklock_leases WHERE name = p_name AND id = p_id;
    IF v_status IS NULL THEN ${WITHDRAW} ELSE ${RELEASE} END IF;
    IF p_is_alone THEN COMMIT; END IF;
    DO ${releaseUserLocks('p_id')};
    SELECT v_status;

    -- Now and then, so that the tables stay small without a reaper too.
    IF p_is_alone AND v_status = 'released' AND RAND() < 1 / 16 THEN
      BEGIN
        DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN END;
        CALL stocklock_lock_reap_v2(1000, ${IDLE_ROW_MS});
      END;
    END IF;
  END`,
};

/** The first waiter may be blocked on the holder that hangs, so it gets a second more to claim the lock. */
export const forceReleaseSql = (name: string): string => `
  UPDATE stocklock_locks SET claim_by_ms = ${NOW_MS} + ${1000 + CLAIM_WINDOW_MS} WHERE name = ${name};
  DELETE FROM stocklock_leases WHERE name = ${name} AND expires_at_ms > ${NOW_MS};
  SELECT ROW_COUNT()`;

/** Returns how many leases and waiters it removed, of those that ended `p_age_ms` ago or more. */
export const REAP: Procedure = {
  name: 'stocklock_lock_reap_v2',
  parameters: 'p_limit INT, p_age_ms BIGINT',
  body: `BEGIN
    DECLARE v_now BIGINT DEFAULT ${NOW_MS};
    DECLARE v_leases, v_waiters INT;

    -- Each is counted first, because a DELETE would wait for every row that is being written.
    SELECT COUNT(*) INTO v_leases FROM stocklock_leases WHERE expires_at_ms <= v_now - p_age_ms;
    IF v_leases > 0 THEN DELETE FROM stocklock_leases WHERE expires_at_ms <= v_now - p_age_ms LIMIT p_limit; END IF;
    SELECT COUNT(*) INTO v_waiters FROM stocklock_waiters WHERE keep_until_ms <= v_now - IF(taken_by = '', p_age_ms, 3600000);
    IF v_waiters > 0 THEN
      DELETE FROM stocklock_waiters WHERE keep_until_ms <= v_now - IF(taken_by = '', p_age_ms, 3600000) LIMIT p_limit;
    END IF;
    DELETE FROM stocklock_locks WHERE used_at_ms <= v_now - ${IDLE_ROW_MS} ORDER BY used_at_ms LIMIT p_limit;
    DELETE FROM stocklock_results WHERE expires_at_ms <= v_now ORDER BY expires_at_ms LIMIT 20000;
    SELECT LEAST(v_leases, p_limit), LEAST(v_waiters, p_limit);
  END`,
};
