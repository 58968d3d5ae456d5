import type { Procedure } from '../../db/migrations.ts';
import { NOW_MICROS, NOW_MS } from '../../db/mysql.ts';
import { CLAIM_WINDOW_MS, GROUP_BYTES, RESULT_TTL_MS } from '../backend.ts';
import {
  hasBell,
  IS_QUEUED,
  JOIN_QUEUE,
  LEAVE_UNLESS_TAKEN,
  QUEUE,
  REFUSE_ON_EARLY_ERROR,
  TAKE_BELL,
} from './fragments.ts';

// It is a job's turn also when the head is of its group, since the holder takes the head's job first.
const READ_LOCK_AND_HEAD = `
  SET v_owner = NULL, v_expires = 0, v_head = NULL, v_is_my_turn = FALSE;
  SELECT ${NOW_MS} INTO v_now;
  SELECT owner, expires_at_ms INTO v_owner, v_expires FROM stocklock_locks WHERE name = p_name;
  SELECT ticket, ticket = p_ticket OR IFNULL(job_group = p_group, FALSE),
      GREATEST(joined_at_ms, v_expires) + ${CLAIM_WINDOW_MS}
    INTO v_head, v_is_my_turn, v_claim_by
    FROM ${QUEUE} WHERE ${IS_QUEUED} ORDER BY position LIMIT 1;
  SET v_is_held = v_owner IS NOT NULL AND v_expires > v_now;`;

const TAKE_JOBS = `
  SELECT MAX(position) INTO v_last_taken FROM (
    SELECT position, SUM(LENGTH(job)) OVER (ORDER BY position) - LENGTH(job) AS bytes_before
    FROM ${QUEUE} WHERE ${IS_QUEUED} AND job_group = p_group
  ) AS jobs WHERE bytes_before < ${GROUP_BYTES};
  UPDATE ${QUEUE} SET is_taken = TRUE WHERE ${IS_QUEUED} AND job_group = p_group AND position <= v_last_taken;`;

// A process that missed one turn would miss the next, so all of its tickets go at once.
const IS_HEADS_CLIENT = `${IS_QUEUED} AND SUBSTRING_INDEX(ticket, ':', 1) = SUBSTRING_INDEX(v_head, ':', 1)`;
const SKIP_HEAD = `
  INSERT IGNORE INTO stocklock_results
    SELECT ticket, NULL, v_now + ${RESULT_TTL_MS} FROM ${QUEUE} WHERE ${IS_HEADS_CLIENT};
  DELETE FROM stocklock_waiters WHERE ${IS_HEADS_CLIENT};
  UPDATE stocklock_locks SET owner = NULL, holder = NULL, expires_at_ms = v_now WHERE name = p_name;`;

/**
 * A waiter listens to whoever is just before it, and a job to whoever is before the first of its group.
 * Jobs are served together, so they take no bell to wait.
 */
const CHOOSE_BELL = `
  IF p_group IS NULL THEN ${TAKE_BELL} END IF;
  IF NOT v_is_taken AND NOT v_is_my_turn THEN
    IF p_group IS NOT NULL THEN
      SELECT position INTO v_position FROM ${QUEUE}
        WHERE ${IS_QUEUED} AND job_group = p_group ORDER BY position LIMIT 1;
    END IF;
    SELECT ticket INTO v_bell FROM ${QUEUE}
      WHERE ${IS_QUEUED} AND position < v_position AND ${hasBell('ticket')}
      ORDER BY position DESC LIMIT 1;
  END IF;
  IF v_bell IS NULL AND v_is_held AND ${hasBell('v_owner')} THEN SET v_bell = v_owner; END IF;`;

/** Joins, or with a null `p_keep_ms` checks. Returns (state, number, text), and after a grant its jobs. */
export const ENTER: Procedure = {
  name: 'stocklock_lock_enter_v1',
  parameters: `p_name VARBINARY(1024), p_ticket VARBINARY(64), p_lease_ms BIGINT, p_group VARBINARY(64), p_holder BLOB,
    p_keep_ms BIGINT, p_max_queue INT, p_job LONGBLOB`,
  body: `entering: BEGIN
    DECLARE v_now, v_position, v_expires, v_claim_by, v_last_taken BIGINT;
    DECLARE v_owner, v_head, v_bell VARBINARY(64);
    DECLARE v_is_taken, v_is_held, v_is_my_turn, v_has_result, v_is_refused BOOLEAN DEFAULT FALSE;
    DECLARE v_result LONGBLOB;
    ${REFUSE_ON_EARLY_ERROR}

    deciding: LOOP
      SET v_position = NULL, v_is_taken = FALSE;
      SELECT position, is_taken INTO v_position, v_is_taken FROM stocklock_waiters WHERE ticket = p_ticket;
      IF v_position IS NULL THEN
        SELECT TRUE, result INTO v_has_result, v_result FROM stocklock_results WHERE ticket = p_ticket;
        IF v_has_result THEN
          SELECT IF(v_result IS NULL, 'skipped', 'served'), NULL, v_result;
          LEAVE entering;
        END IF;
      END IF;

      ${READ_LOCK_AND_HEAD}
      IF v_is_held AND v_owner = p_ticket THEN
        -- A repeated call gets the same grant.
        UPDATE stocklock_locks SET expires_at_ms = v_now + p_lease_ms WHERE name = p_name AND owner = p_ticket;
        IF ROW_COUNT() > 0 THEN LEAVE deciding; END IF;
      ELSEIF v_position IS NULL AND p_keep_ms IS NULL THEN
        SELECT 'missing', NULL, NULL;
        LEAVE entering;
      ELSEIF v_is_taken AND NOT v_is_held THEN
        DELETE FROM stocklock_waiters WHERE ticket = p_ticket;
      ELSEIF NOT v_is_held AND (v_head IS NULL OR v_is_my_turn OR v_claim_by <= v_now) THEN
        -- Plain reads say that there is something to do. Decide again under the row's lock.
        START TRANSACTION;
        INSERT INTO stocklock_locks (name) VALUES (p_name) ON DUPLICATE KEY UPDATE fence = fence;
        ${READ_LOCK_AND_HEAD}
        IF NOT v_is_held AND IF(v_head IS NULL, v_position IS NULL, v_is_my_turn) THEN
          ${LEAVE_UNLESS_TAKEN}
          IF v_position IS NOT NULL AND ROW_COUNT() = 0 THEN
            -- Another holder took this job since the plain reads.
            ROLLBACK;
            ITERATE deciding;
          END IF;
          UPDATE stocklock_locks
            SET owner = p_ticket, holder = p_holder, expires_at_ms = v_now + p_lease_ms,
              fence = GREATEST(fence + 1, ${NOW_MICROS})
            WHERE name = p_name;
          DELETE FROM stocklock_waiters WHERE name = p_name AND is_taken = TRUE;
          IF v_head IS NOT NULL AND p_group IS NOT NULL THEN ${TAKE_JOBS} END IF;
          ${TAKE_BELL}
          SET v_has_joined = TRUE;
          COMMIT;
          LEAVE deciding;
        ELSEIF NOT v_is_held AND v_head IS NULL THEN
          -- The ticket has outstayed its own time.
          ${LEAVE_UNLESS_TAKEN}
        ELSEIF NOT v_is_held AND v_claim_by <= v_now THEN
          ${SKIP_HEAD}
        END IF;
        COMMIT;
      ELSEIF v_position IS NULL THEN
        IF p_max_queue > 0 THEN ${JOIN_QUEUE} END IF;
        IF p_max_queue = 0 OR v_is_refused THEN
          SELECT 'refused', NULL, NULL;
          LEAVE entering;
        END IF;
      ELSE
        ${CHOOSE_BELL}
        SELECT 'waiting', IF(v_is_held, v_expires, v_claim_by) - v_now, v_bell;
        LEAVE entering;
      END IF;
    END LOOP;

    SELECT IF(COUNT(*) = 1, 'granted', 'missing'), MAX(fence), NULL
      FROM stocklock_locks WHERE name = p_name AND owner = p_ticket;
    SELECT ticket, job, IFNULL(position < v_position, TRUE)
      FROM ${QUEUE} WHERE name = p_name AND is_taken = TRUE ORDER BY position;
  END`,
};
