import type { Procedure } from '../../db/migrations.ts';
import { NOW_MICROS } from '../../db/mysql.ts';
import { CLAIM_WINDOW_MS, GROUP_BYTES, RESULT_TTL_MS } from '../backend.ts';

// Reads are SELECT ... INTO, because a subquery in an IF or a SET would lock its rows.

/** The waiters of this lock that are neither abandoned nor being served. */
const IS_QUEUED = `name = p_name AND taken_by = '' AND keep_until_ms > v_now`;
export const QUEUE = `stocklock_waiters FORCE INDEX (queue) WHERE ${IS_QUEUED}`;

const LOCK_THE_ROW = `
  WHILE v_fence IS NULL DO
    SELECT GREATEST(fence + 1, ${NOW_MICROS}), claim_by_ms, IF(note_group = p_group, note, NULL)
      INTO v_fence, v_claim_by, p_note FROM stocklock_locks WHERE name = p_name FOR UPDATE;
    IF v_fence IS NULL THEN
      INSERT INTO stocklock_locks (name) VALUES (p_name) ON DUPLICATE KEY UPDATE fence = fence;
    END IF;
  END WHILE;`;

/** With an empty queue, a newcomer is first. Any job of the first waiter's group may lead that group. */
const SEE_WHO_IS_FIRST = `
  SET v_first = NULL, v_permits = p_permits, v_is_mine = NOT p_is_queued;
  SELECT id, permits, id = p_id OR (p_is_queued AND job_group = p_group AND permits = p_permits)
    INTO v_first, v_permits, v_is_mine FROM ${QUEUE} ORDER BY position LIMIT 1;
  SELECT COUNT(*) < LEAST(IFNULL(MIN(permits), v_permits), v_permits), MIN(expires_at_ms) <= v_now
    INTO v_has_room, v_has_expired FROM stocklock_leases WHERE name = p_name;`;

/** A process that missed one turn would miss the next, so all of its waiters go at once. */
const SKIP_FIRST_WAITER = `
  INSERT IGNORE INTO stocklock_results SELECT id, NULL, v_now + ${RESULT_TTL_MS} FROM stocklock_waiters
    WHERE name = p_name AND taken_by = '' AND id LIKE CONCAT(SUBSTRING_INDEX(v_first, ':', 1), ':%');
  DELETE waiter FROM stocklock_waiters AS waiter JOIN stocklock_results USING (id) WHERE name = p_name;
  SET v_claim_by = NULL;`;

const TAKE_JOBS = `
  UPDATE stocklock_waiters SET taken_by = p_id WHERE id = p_id AND taken_by = '';
  IF ROW_COUNT() = 0 THEN LEAVE turn; END IF;
  SELECT MAX(position) INTO v_last_taken FROM (
    SELECT position, SUM(LENGTH(job)) OVER (ORDER BY position) - LENGTH(job) AS bytes_before
    FROM ${QUEUE} AND job_group = p_group
  ) AS jobs WHERE bytes_before < ${GROUP_BYTES};
  UPDATE stocklock_waiters FORCE INDEX (queue) SET taken_by = p_id
    WHERE ${IS_QUEUED} AND job_group = p_group AND position <= v_last_taken;`;

/** Grants a lease, and sets `p_fence`, if it is `p_id`'s turn. */
export const TAKE_TURN: Procedure = {
  name: 'stocklock_lock_take_turn_v2',
  parameters: `p_name VARBINARY(1024), p_id VARBINARY(64), p_permits INT, p_lease_ms BIGINT, p_holder BLOB,
    p_group VARBINARY(64), p_is_queued BOOLEAN, v_now BIGINT, OUT p_fence BIGINT, OUT p_note BLOB`,
  body: `turn: BEGIN
    DECLARE v_first VARBINARY(64);
    DECLARE v_permits, v_fence, v_claim_by, v_last_taken BIGINT;
    DECLARE v_is_mine, v_has_room, v_has_expired BOOLEAN;

    ${LOCK_THE_ROW}
    clearing: LOOP
      ${SEE_WHO_IS_FIRST}
      IF v_has_expired THEN
        -- It waits for a renewal that is under way, and then spares that lease.
        DELETE FROM stocklock_leases WHERE name = p_name AND expires_at_ms <= v_now;
      ELSEIF v_has_room AND v_is_mine THEN
        LEAVE clearing;
      ELSEIF NOT v_has_room OR v_first IS NULL OR v_claim_by > v_now THEN
        LEAVE turn;
      ELSEIF v_claim_by IS NULL THEN
        UPDATE stocklock_locks SET claim_by_ms = v_now + ${CLAIM_WINDOW_MS} WHERE name = p_name;
        LEAVE turn;
      ELSE
        ${SKIP_FIRST_WAITER}
      END IF;
    END LOOP;

    IF p_is_queued AND p_group IS NULL THEN DELETE FROM stocklock_waiters WHERE id = p_id; END IF;
    IF p_is_queued AND p_group IS NOT NULL THEN ${TAKE_JOBS} END IF;
    UPDATE stocklock_locks SET fence = v_fence, used_at_ms = v_now, claim_by_ms = NULL, note = NULL
      WHERE name = p_name;
    INSERT INTO stocklock_leases VALUES (p_name, p_id, p_permits, v_fence, v_now + p_lease_ms, p_holder);
    SET p_fence = v_fence;
  END`,
};
