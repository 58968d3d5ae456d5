import type { Procedure } from '../../db/migrations.ts';
import { NOW_MICROS, NOW_MS } from '../../db/mysql.ts';
import { CLAIM_WINDOW_MS } from '../backend.ts';
import { BLOCK_ON_WATCHER, FIND_CROWD, FREE_SLOT, releaseUserLocks, TAKE_SLOT } from './crowd.ts';
import { READ_RESULT } from './leave.ts';
import { QUEUE, TAKE_TURN } from './take-turn.ts';

// The tables decide who holds a lock. GET_LOCK only wakes waiters: a request holds a user lock named after its
// id, and the one behind it blocks on that.

/** GET_LOCK counts, so it must not be taken twice. */
const HOLD_USER_LOCK = 'IF IS_FREE_LOCK(p_id) THEN DO GET_LOCK(p_id, 0); END IF;';

const FIND_EARLIER_CALL = `
  SELECT position, taken_by INTO v_position, v_taken_by FROM stocklock_waiters WHERE id = p_id;
  IF v_taken_by NOT IN ('', p_id) THEN
    -- A holder has its job, so it waits for as long as that holder's lease lasts.
    SELECT id, expires_at_ms INTO v_ahead, v_check_at FROM stocklock_leases
      WHERE name = p_name AND id = v_taken_by AND expires_at_ms > v_now;
    IF v_ahead IS NOT NULL THEN LEAVE deciding; END IF;
    DELETE FROM stocklock_waiters WHERE id = p_id;
  END IF;
  IF v_position IS NULL OR v_taken_by <> '' THEN
    -- It is out of the queue. It may have a lease or a result, or its join may never have arrived.
    SELECT fence INTO v_fence FROM stocklock_leases WHERE name = p_name AND id = p_id AND expires_at_ms > v_now;
    IF v_fence IS NULL AND (p_call = 'check' OR v_taken_by <> '') THEN SET v_status = 'missing'; END IF;
    ${READ_RESULT}
    IF v_fence IS NOT NULL OR v_status IS NOT NULL THEN LEAVE deciding; END IF;
  END IF;`;

const TAKE_TURN_IF_THERE_IS_ROOM = `
  SELECT COUNT(*) >= LEAST(MIN(permits), p_permits), MAX(id), MIN(expires_at_ms)
    INTO v_is_full, v_ahead, v_check_at FROM stocklock_leases WHERE name = p_name AND expires_at_ms > v_now;
  IF v_is_full IS NOT TRUE THEN
    CALL ${TAKE_TURN.name}(p_name, p_id, p_permits, p_lease_ms, p_holder, p_group,
      v_position IS NOT NULL, v_now, v_fence, v_note);
    IF v_fence IS NOT NULL THEN LEAVE deciding; END IF;
  END IF;`;

/** Urgent waiters are placed by their time, below the positions that AUTO_INCREMENT gives the rest. */
const JOIN_QUEUE = `
  SET v_position = IF(p_is_urgent, ${NOW_MICROS} * 1024 + CONNECTION_ID() MOD 1024, NULL);
  INSERT INTO stocklock_waiters (position, name, id, permits, keep_until_ms, job_group, job)
    VALUES (v_position, p_name, p_id, p_permits, v_now + p_abandon_after_ms, p_group, p_job);
  -- Counting is slow. Positions only grow, so the distance from the lowest one seen bounds the queue's length.
  IF NOT p_is_urgent AND LAST_INSERT_ID() - p_max_queue >= IFNULL(@stocklock_lowest, 0) THEN
    SELECT MIN(position) INTO @stocklock_lowest FROM stocklock_waiters WHERE position >= 1 << 62;
  END IF;
  IF p_max_queue = 0 OR (NOT p_is_urgent AND LAST_INSERT_ID() - p_max_queue >= @stocklock_lowest) THEN
    SELECT IF(COUNT(*) > p_max_queue, 'refused', NULL) INTO v_status FROM ${QUEUE};
    IF v_status = 'refused' THEN
      DELETE FROM stocklock_waiters WHERE id = p_id;
      LEAVE deciding;
    END IF;
  END IF;`;

const FIND_WAITER_AHEAD = `
  ${HOLD_USER_LOCK}
  SELECT id INTO v_ahead FROM ${QUEUE} AND position < IFNULL(v_position, LAST_INSERT_ID()) AND IS_USED_LOCK(id)
    ORDER BY position DESC LIMIT 1;`;

const ANSWER_GRANTED = `
  -- With several holders, the waiter behind must look for itself, since any of them may leave first.
  IF p_permits > 1 THEN DO RELEASE_LOCK(p_id); ELSEIF p_is_alone THEN ${HOLD_USER_LOCK} END IF;
  IF p_group IS NOT NULL AND v_position IS NOT NULL THEN
    SELECT GROUP_CONCAT(id, '\\n', job ORDER BY position SEPARATOR '\\n') INTO v_jobs
      FROM stocklock_waiters FORCE INDEX (queue) WHERE name = p_name AND taken_by = p_id;
  END IF;
  SET v_status = CONCAT_WS('\\n', 'granted', v_fence, IFNULL(v_note, ''), v_jobs);`;

/** A call that has blocked never takes a lease, because its caller may be gone by then. */
const BLOCK_FOR_RESULT = `
  BEGIN
    -- The join stands, so no error may pass for a refusal.
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN END;
    IF v_is_follower THEN
      ${BLOCK_ON_WATCHER}
      SET v_check_at = v_now;
    ELSEIF v_check_at >= v_now + 1000 AND IS_USED_LOCK(IFNULL(v_ahead, '-')) THEN
      DO GET_LOCK(v_ahead, 1), RELEASE_LOCK(v_ahead);
      SET v_check_at = v_now;
    END IF;
    ${READ_RESULT}
  END;`;

const ANSWER_WAITING = `
  SET v_status = CONCAT_WS('\\n', 'waiting', IFNULL(v_check_at - v_now, ${CLAIM_WINDOW_MS}),
    IF(IS_USED_LOCK(IFNULL(v_ahead, '-')), v_ahead, NULL));`;

/**
 * Returns a status. One of `waiting` ends with the id to block on, if there is one.
 * - `p_call` is `join`, `check`, or `rejoin` for a join that is sent again.
 * - `p_is_alone` is false inside a transaction with other calls.
 * - `p_block_seconds` is set only for a job on a session of its own, which may block and be part of a crowd.
 */
export const ENTER: Procedure = {
  name: 'stocklock_lock_enter_v2',
  parameters: `p_call VARBINARY(6), p_name VARBINARY(1024), p_id VARBINARY(64), p_permits INT, p_lease_ms BIGINT,
    p_holder BLOB, p_group VARBINARY(64), p_job LONGBLOB, p_is_urgent BOOLEAN, p_abandon_after_ms BIGINT,
    p_max_queue INT, p_is_alone BOOLEAN, p_block_seconds INT`,
  body: `BEGIN
    DECLARE v_now BIGINT DEFAULT ${NOW_MS};
    DECLARE v_position, v_fence, v_check_at BIGINT;
    DECLARE v_crowd, v_ahead, v_taken_by VARBINARY(64);
    DECLARE v_is_follower, v_is_full BOOLEAN DEFAULT FALSE;
    DECLARE v_status, v_note, v_jobs LONGBLOB;

    ${FIND_CROWD}
    IF p_is_alone THEN START TRANSACTION; END IF;
    -- Each step leaves this block once it knows the answer: v_fence for a grant, v_status, or neither to wait.
    deciding: BEGIN
      ${TAKE_SLOT}
      IF p_call <> 'join' THEN ${FIND_EARLIER_CALL} END IF;
      IF NOT v_is_follower THEN ${TAKE_TURN_IF_THERE_IS_ROOM} END IF;
      IF v_position IS NULL THEN ${JOIN_QUEUE} END IF;
      IF p_group IS NULL THEN ${FIND_WAITER_AHEAD} END IF;
    END;
    IF v_fence IS NOT NULL THEN ${ANSWER_GRANTED} END IF;
    IF p_is_alone THEN COMMIT; END IF;
    ${FREE_SLOT}

    IF v_status IS NULL AND p_block_seconds > 0 THEN ${BLOCK_FOR_RESULT} END IF;
    IF v_status IS NULL THEN ${ANSWER_WAITING}
    ELSEIF v_fence IS NULL THEN DO ${releaseUserLocks('p_id')};
    END IF;
    SELECT v_status;
  END`,
};
