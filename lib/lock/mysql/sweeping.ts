import type { Procedure } from '../../db/migrations.ts';
import { NOW_MS } from '../../db/mysql.ts';
import { ROLL_BACK_ON_ERROR } from './fragments.ts';

/** A released lock's row is kept this long, so that its fence grows even if the clock steps back. */
export const IDLE_ROW_MS = 60_000;

const IS_STALE = `expires_at_ms <= v_now - p_age_ms
  AND (owner IS NOT NULL OR expires_at_ms <= v_now - ${IDLE_ROW_MS})`;
const IS_ABANDONED = 'is_taken = FALSE AND keep_until_ms <= v_now - p_age_ms';

/** Removes leases that expired `p_age_ms` ago or more, abandoned waiters, old results and idle rows. */
export const SWEEP: Procedure = {
  name: 'stocklock_lock_sweep_v1',
  parameters: `p_limit INT, p_age_ms BIGINT, OUT p_locks INT, OUT p_waiters INT`,
  body: `BEGIN
    DECLARE v_now BIGINT DEFAULT ${NOW_MS};
    DECLARE v_name VARBINARY(1024);
    DECLARE v_was_held BOOLEAN;
    -- Read without locks and deleted one by one in name order, so that nothing can deadlock with a takeover.
    DECLARE stale CURSOR FOR SELECT name FROM (
      SELECT name FROM stocklock_locks WHERE ${IS_STALE} LIMIT p_limit
    ) AS found ORDER BY name;
    DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;
    ${ROLL_BACK_ON_ERROR}

    SET p_locks = 0;
    OPEN stale;
    START TRANSACTION;
    sweeping: LOOP
      SET v_name = NULL, v_was_held = NULL;
      FETCH stale INTO v_name;
      IF v_name IS NULL THEN LEAVE sweeping; END IF;
      SELECT owner IS NOT NULL INTO v_was_held FROM stocklock_locks FORCE INDEX (PRIMARY)
        WHERE name = v_name AND ${IS_STALE} FOR UPDATE SKIP LOCKED;
      IF v_was_held IS NOT NULL THEN
        DELETE FROM stocklock_locks WHERE name = v_name;
        DELETE FROM stocklock_waiters WHERE name = v_name AND is_taken = TRUE;
        SET p_locks = p_locks + v_was_held;
      END IF;
    END LOOP;
    COMMIT;
    CLOSE stale;

    SELECT COUNT(*) INTO p_waiters FROM stocklock_waiters WHERE ${IS_ABANDONED};
    IF p_waiters > 0 THEN
      DELETE FROM stocklock_waiters WHERE ${IS_ABANDONED} ORDER BY position LIMIT p_limit;
      SET p_waiters = ROW_COUNT();
    END IF;
    DELETE FROM stocklock_results WHERE expires_at_ms <= v_now ORDER BY expires_at_ms LIMIT 20000;
  END`,
};

export const REAP: Procedure = {
  name: 'stocklock_lock_reap_v1',
  parameters: `p_limit INT`,
  body: `BEGIN
    DECLARE v_locks, v_waiters INT;
    CALL stocklock_lock_sweep_v1(p_limit, 0, v_locks, v_waiters);
    SELECT v_locks, v_waiters;
  END`,
};
