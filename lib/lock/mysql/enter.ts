import type { Procedure } from '../../db/migrations.ts';
import { NOW_MICROS, NOW_MS } from '../../db/mysql.ts';
import { CLAIM_WINDOW_MS, GROUP_BYTES, RESULT_TTL_MS } from '../backend.ts';

// The tables decide who holds a lock. GET_LOCK only wakes waiters: a request holds a user lock named after its
// id, and the one behind it blocks on that. Reads are SELECT ... INTO, because a subquery in an IF or a SET would
// lock its rows.

/** Of the jobs that arrive this close together, one watches the lock and the rest block on that one. */
const CROWD_SPAN_MS = 100;
/** Only so many of a crowd run at once, since thousands would only fight over the server's latches. A prime spreads them evenly. */
const CROWD_SLOTS = 17;

/** Under the lock's row: grants a lease if it is `p_id`'s turn, and skips first waiters that missed theirs. */
export const TAKE_TURN: Procedure = {
  name: 'stocklock_lock_take_turn_v2',
  parameters: `p_name VARBINARY(1024), p_id VARBINARY(64), p_permits INT, p_lease_ms BIGINT, p_holder BLOB,
    p_group VARBINARY(64), p_is_queued BOOLEAN, p_now BIGINT, OUT p_fence BIGINT, OUT p_note BLOB`,
  body: `turn: BEGIN
    DECLARE v_first VARBINARY(64);
    DECLARE v_permits, v_fence, v_claim_by, v_last_taken BIGINT;
    DECLARE v_is_mine, v_has_room, v_has_expired BOOLEAN;

    WHILE v_fence IS NULL DO
      SELECT GREATEST(fence + 1, ${NOW_MICROS}), claim_by_ms, IF(note_group = p_group, note, NULL)
        INTO v_fence, v_claim_by, p_note FROM stocklock_locks WHERE name = p_name FOR UPDATE;
      IF v_fence IS NULL THEN INSERT INTO stocklock_locks (name) VALUES (p_name) ON DUPLICATE KEY UPDATE fence = fence; END IF;
    END WHILE;

    skipping: LOOP
      SET v_first = NULL, v_permits = p_permits, v_is_mine = NOT p_is_queued;
      -- Any job of the first waiter's group may lead it.
      SELECT id, permits, id = p_id OR p_is_queued AND job_group = p_group AND permits = p_permits
        INTO v_first, v_permits, v_is_mine FROM stocklock_waiters FORCE INDEX (queue)
        WHERE name = p_name AND taken_by = '' AND keep_until_ms > p_now ORDER BY position LIMIT 1;
      SELECT COUNT(*) < LEAST(IFNULL(MIN(permits), v_permits), v_permits), MIN(expires_at_ms) <= p_now
        INTO v_has_room, v_has_expired FROM stocklock_leases WHERE name = p_name;
      IF v_has_expired THEN
        -- It waits for a renewal that is under way, and then spares that lease.
        DELETE FROM stocklock_leases WHERE name = p_name AND expires_at_ms <= p_now;
        ITERATE skipping;
      END IF;
      IF v_has_room AND v_is_mine THEN LEAVE skipping; END IF;
      IF NOT v_has_room OR v_first IS NULL THEN LEAVE turn; END IF;
      IF v_claim_by IS NULL THEN
        UPDATE stocklock_locks SET claim_by_ms = p_now + ${CLAIM_WINDOW_MS} WHERE name = p_name;
      END IF;
      IF v_claim_by IS NULL OR v_claim_by > p_now THEN LEAVE turn; END IF;

      -- A process that missed one turn would miss the next, so all of its waiters go at once.
      INSERT IGNORE INTO stocklock_results SELECT id, NULL, p_now + ${RESULT_TTL_MS} FROM stocklock_waiters
        WHERE name = p_name AND taken_by = '' AND id LIKE CONCAT(SUBSTRING_INDEX(v_first, ':', 1), ':%');
      DELETE waiter FROM stocklock_waiters AS waiter JOIN stocklock_results USING (id) WHERE name = p_name;
      SET v_claim_by = NULL;
    END LOOP;

    IF p_group IS NULL AND p_is_queued THEN
      DELETE FROM stocklock_waiters WHERE id = p_id;
    ELSEIF p_is_queued THEN
      UPDATE stocklock_waiters SET taken_by = p_id WHERE id = p_id AND taken_by = '';
      IF ROW_COUNT() = 0 THEN LEAVE turn; END IF;
      SELECT MAX(position) INTO v_last_taken FROM (
        SELECT position, SUM(LENGTH(job)) OVER (ORDER BY position) - LENGTH(job) AS bytes_before
        FROM stocklock_waiters FORCE INDEX (queue)
        WHERE name = p_name AND taken_by = '' AND keep_until_ms > p_now AND job_group = p_group
      ) AS jobs WHERE bytes_before < ${GROUP_BYTES};
      UPDATE stocklock_waiters FORCE INDEX (queue) SET taken_by = p_id
        WHERE name = p_name AND taken_by = '' AND keep_until_ms > p_now AND job_group = p_group
          AND position <= v_last_taken;
    END IF;
    UPDATE stocklock_locks SET fence = v_fence, used_at_ms = p_now, claim_by_ms = NULL, note = NULL WHERE name = p_name;
    INSERT INTO stocklock_leases VALUES (p_name, p_id, p_permits, v_fence, p_now + p_lease_ms, p_holder);
    SET p_fence = v_fence;
  END`,
};

/**
 * Joins, or with a null `p_keep_ms` checks. A waiter's status names the request to block on, if there is one.
 * A call that has blocked never takes a lease, because its caller may be gone by then.
 */
export const ENTER: Procedure = {
  name: 'stocklock_lock_enter_v2',
  parameters: `p_name VARBINARY(1024), p_id VARBINARY(64), p_permits INT, p_lease_ms BIGINT, p_holder BLOB,
    p_group VARBINARY(64), p_is_urgent BOOLEAN, p_keep_ms BIGINT, p_max_queue INT, p_job LONGBLOB,
    p_is_new BOOLEAN, p_is_alone BOOLEAN, p_block_seconds INT`,
  body: `BEGIN
    DECLARE v_now BIGINT DEFAULT ${NOW_MS};
    DECLARE v_position, v_fence, v_check_at BIGINT;
    DECLARE v_crowd, v_slot, v_ahead, v_taken_by VARBINARY(64);
    DECLARE v_is_full BOOLEAN;
    DECLARE v_status, v_note, v_jobs LONGBLOB;

    -- Only the session that watches for a crowd has @stocklock_crowd, and only the others have v_crowd.
    IF p_block_seconds IS NOT NULL AND @stocklock_crowd IS NULL THEN
      SET v_crowd = SHA2(CONCAT_WS(' ', DATABASE(), HEX(p_name), p_group, p_is_urgent, v_now DIV ${CROWD_SPAN_MS}), 224);
      IF GET_LOCK(v_crowd, 0) THEN
        SET @stocklock_crowd = v_crowd, v_crowd = NULL;
      ELSE
        SET v_slot = CONCAT('stocklock-slot-', CONNECTION_ID() MOD ${CROWD_SLOTS});
      END IF;
    END IF;

    IF p_is_alone THEN START TRANSACTION; END IF;
    deciding: BEGIN
      IF v_slot IS NOT NULL AND NOT GET_LOCK(v_slot, 1) THEN
        SET v_status = IF(p_is_new, 'refused', NULL);
        IF p_is_new OR p_keep_ms IS NULL THEN LEAVE deciding; END IF;
      END IF;
      IF NOT p_is_new THEN
        SELECT position, taken_by INTO v_position, v_taken_by FROM stocklock_waiters WHERE id = p_id;
        IF v_taken_by <> '' AND v_taken_by <> p_id THEN
          SELECT id, expires_at_ms INTO v_ahead, v_check_at FROM stocklock_leases
            WHERE name = p_name AND id = v_taken_by AND expires_at_ms > v_now;
          IF v_ahead IS NOT NULL THEN LEAVE deciding; END IF;
          DELETE FROM stocklock_waiters WHERE id = p_id;
        END IF;
        IF v_position IS NULL OR v_taken_by <> '' THEN
          -- A repeated call gets the same grant.
          SELECT fence INTO v_fence FROM stocklock_leases WHERE name = p_name AND id = p_id AND expires_at_ms > v_now;
          IF v_fence IS NULL AND (p_keep_ms IS NULL OR v_taken_by <> '') THEN SET v_status = 'missing'; END IF;
          SELECT IFNULL(CONCAT('served\\n', result), 'withdrawn') INTO v_status FROM stocklock_results WHERE id = p_id;
          IF v_fence IS NOT NULL OR v_status IS NOT NULL THEN LEAVE deciding; END IF;
        END IF;
      END IF;

      IF v_crowd IS NULL THEN
        SELECT COUNT(*) >= LEAST(MIN(permits), p_permits), MAX(id), MIN(expires_at_ms)
          INTO v_is_full, v_ahead, v_check_at FROM stocklock_leases WHERE name = p_name AND expires_at_ms > v_now;
        IF v_is_full IS NOT TRUE THEN
          CALL stocklock_lock_take_turn_v2(p_name, p_id, p_permits, p_lease_ms, p_holder, p_group,
            v_position IS NOT NULL, v_now, v_fence, v_note);
          IF v_fence IS NOT NULL THEN LEAVE deciding; END IF;
        END IF;
      END IF;

      IF v_position IS NULL THEN
        SET v_position = IF(p_is_urgent, ${NOW_MICROS} * 1024 + CONNECTION_ID() MOD 1024, NULL);
        INSERT INTO stocklock_waiters (position, name, id, permits, keep_until_ms, job_group, job)
          VALUES (v_position, p_name, p_id, p_permits, v_now + p_keep_ms, p_group, p_job);
        -- Positions only grow, so the distance from the lowest that this session has seen bounds the queue's length.
        IF NOT p_is_urgent AND LAST_INSERT_ID() - p_max_queue >= IFNULL(@stocklock_lowest, 0) THEN
          SELECT MIN(position) INTO @stocklock_lowest FROM stocklock_waiters WHERE position >= 1 << 62;
        END IF;
        IF NOT p_is_urgent AND LAST_INSERT_ID() - p_max_queue >= @stocklock_lowest OR p_max_queue = 0 THEN
          SELECT IF(COUNT(*) > p_max_queue, 'refused', NULL) INTO v_status FROM stocklock_waiters FORCE INDEX (queue)
            WHERE name = p_name AND taken_by = '' AND keep_until_ms > v_now;
          IF v_status IS NOT NULL THEN
            DELETE FROM stocklock_waiters WHERE id = p_id;
            LEAVE deciding;
          END IF;
        END IF;
      END IF;

      IF p_group IS NULL THEN
        DO IS_FREE_LOCK(p_id) AND GET_LOCK(p_id, 0);
        SELECT id INTO v_ahead FROM stocklock_waiters FORCE INDEX (queue)
          WHERE name = p_name AND taken_by = '' AND position < IFNULL(v_position, LAST_INSERT_ID())
            AND keep_until_ms > v_now AND IS_USED_LOCK(id)
          ORDER BY position DESC LIMIT 1;
      END IF;
    END;

    IF v_fence IS NOT NULL THEN
      -- With several holders, the waiter behind must look for itself, since any of them may leave first.
      DO IF(p_permits > 1, RELEASE_LOCK(p_id), p_is_alone AND IS_FREE_LOCK(p_id) AND GET_LOCK(p_id, 0));
      IF p_group IS NOT NULL AND v_position IS NOT NULL THEN
        SELECT GROUP_CONCAT(id, '\\n', job ORDER BY position SEPARATOR '\\n') INTO v_jobs
          FROM stocklock_waiters FORCE INDEX (queue) WHERE name = p_name AND taken_by = p_id;
      END IF;
      SET v_status = CONCAT_WS('\\n', 'granted', v_fence, IFNULL(v_note, ''), v_jobs);
    END IF;
    IF p_is_alone THEN COMMIT; END IF;
    IF v_slot IS NOT NULL THEN DO RELEASE_LOCK(v_slot); END IF;

    IF v_status IS NULL AND p_block_seconds > 0 THEN
      BEGIN
        -- The join stands, so no error may pass for a refusal.
        DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN END;
        IF v_crowd IS NOT NULL THEN
          IF GET_LOCK(v_crowd, p_block_seconds) THEN SET @stocklock_crowd = v_crowd; END IF;
          SET v_check_at = v_now;
        ELSEIF v_check_at >= v_now + 1000 AND IS_USED_LOCK(IFNULL(v_ahead, '-')) THEN
          DO GET_LOCK(v_ahead, 1), RELEASE_LOCK(v_ahead);
          SET v_check_at = v_now;
        END IF;
        SELECT IFNULL(CONCAT('served\\n', result), 'withdrawn') INTO v_status FROM stocklock_results WHERE id = p_id;
      END;
    END IF;
    IF v_status IS NULL THEN
      SET v_status = CONCAT_WS('\\n', 'waiting', IFNULL(v_check_at - v_now, ${CLAIM_WINDOW_MS}),
        IF(IS_USED_LOCK(IFNULL(v_ahead, '-')), v_ahead, NULL));
    ELSEIF v_fence IS NULL THEN
      DO RELEASE_LOCK(IFNULL(@stocklock_crowd, p_id)), @stocklock_crowd := NULL;
    END IF;
    SELECT v_status;
  END`,
};
