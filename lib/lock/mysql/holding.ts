import type { Procedure } from '../../db/migrations.ts';
import { NOW_MS } from '../../db/mysql.ts';
import { RESULT_TTL_MS } from '../backend.ts';
import { bell, LEAVE_UNLESS_TAKEN, ROLL_BACK_ON_ERROR, throughTurnstile } from './fragments.ts';
import { IDLE_ROW_MS } from './sweeping.ts';

/** Returns 1 if the lease was live. It does not count changed rows, which depends on a client flag. */
export const RENEW: Procedure = {
  name: 'stocklock_lock_renew_v1',
  parameters: `p_name VARBINARY(1024), p_ticket VARBINARY(64), p_lease_ms BIGINT`,
  body: `BEGIN
    DECLARE v_now BIGINT DEFAULT ${NOW_MS};
    UPDATE stocklock_locks SET expires_at_ms = v_now + p_lease_ms
      WHERE name = p_name AND owner = p_ticket AND expires_at_ms > v_now;
    SELECT COUNT(*) FROM stocklock_locks WHERE name = p_name AND owner = p_ticket AND expires_at_ms > v_now;
  END`,
};

const DROP_BELLS = `DO IF(p_owns_session, RELEASE_ALL_LOCKS(), RELEASE_LOCK(${bell('p_ticket')}));`;

/** `p_results` is JSON: [[ticket, result], ...]. Returns (state). */
export const RELEASE: Procedure = {
  name: 'stocklock_lock_release_v1',
  parameters: `p_name VARBINARY(1024), p_ticket VARBINARY(64), p_owns_session BOOLEAN, p_results LONGTEXT CHARACTER SET utf8mb4`,
  body: `BEGIN
    DECLARE v_now BIGINT DEFAULT ${NOW_MS};
    DECLARE v_expires BIGINT;
    ${ROLL_BACK_ON_ERROR}

    START TRANSACTION;
    SELECT expires_at_ms INTO v_expires FROM stocklock_locks WHERE name = p_name AND owner = p_ticket FOR UPDATE;
    IF v_expires IS NOT NULL THEN
      IF p_results <> '[]' THEN
        INSERT INTO stocklock_results
          SELECT ticket, result, v_now + ${RESULT_TTL_MS} FROM JSON_TABLE(p_results, '$[*]' COLUMNS (
            ticket VARCHAR(64) CHARACTER SET utf8mb4 PATH '$[0]',
            result LONGTEXT CHARACTER SET utf8mb4 PATH '$[1]'
          )) AS given;
      END IF;
      DELETE FROM stocklock_waiters WHERE name = p_name AND is_taken = TRUE;
      UPDATE stocklock_locks SET owner = NULL, holder = NULL, expires_at_ms = ${NOW_MS} WHERE name = p_name;
    END IF;
    COMMIT;
    ${DROP_BELLS}
    SELECT IF(v_expires > v_now, 'released', 'missing');

    -- Now and then, so that the tables stay small without a reaper too.
    IF RAND() < 1 / 16 THEN
      BEGIN
        DECLARE v_ignored INT;
        DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END;
        CALL stocklock_lock_sweep_v1(100, ${IDLE_ROW_MS}, v_ignored, v_ignored);
      END;
    END IF;
  END`,
};

const LEAVE_QUEUE = `
  ${LEAVE_UNLESS_TAKEN}
  IF ROW_COUNT() = 1 THEN
    SET v_state = 'withdrawn';
  ELSE
    SELECT 'taken' INTO v_state FROM stocklock_waiters WHERE ticket = p_ticket;
    SELECT IF(result IS NULL, 'withdrawn', 'served'), result INTO v_state, v_result
      FROM stocklock_results WHERE ticket = p_ticket;
  END IF;`;

/** A waiter leaves without touching the lock's row, which a crowd would keep from the holder. Returns (state, result). */
export const WITHDRAW: Procedure = {
  name: 'stocklock_lock_withdraw_v1',
  parameters: `p_name VARBINARY(1024), p_ticket VARBINARY(64), p_owns_session BOOLEAN`,
  body: `BEGIN
    DECLARE v_state VARCHAR(16);
    DECLARE v_result LONGBLOB;

    ${throughTurnstile(LEAVE_QUEUE)}
    IF v_state IS NULL THEN
      -- It may have a grant whose reply was lost.
      CALL stocklock_lock_release_v1(p_name, p_ticket, p_owns_session, '[]');
    ELSE
      ${DROP_BELLS}
      SELECT v_state, v_result;
    END IF;
  END`,
};
