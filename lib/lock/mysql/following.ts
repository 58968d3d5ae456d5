import type { Procedure } from '../../db/migrations.ts';
import { NOW_MS } from '../../db/mysql.ts';
import { JOIN_QUEUE, REFUSE_ON_EARLY_ERROR, throughTurnstile } from './fragments.ts';

/** Jobs that arrive this close together share a gate. The server's work per wait grows with the crowd at it. */
const GATE_SPAN_MS = 100;

const READ_RESULT = `
  SELECT IF(result IS NULL, 'skipped', 'served'), result INTO v_state, v_result
    FROM stocklock_results WHERE ticket = p_ticket;`;

// In this order, because a release turns a waiter into a result.
const READ_STATE = `
  SELECT IF(COUNT(*) = 1, 'following', 'missing') INTO v_state FROM stocklock_waiters WHERE ticket = p_ticket;
  ${READ_RESULT}`;

const PASS_GATE_OR_LEAD = `
  ${READ_RESULT}
  IF v_state = 'following' THEN ${READ_STATE} END IF;
  IF v_state = 'following' THEN SET v_state = 'leading'; ELSE DO RELEASE_LOCK(v_gate); END IF;`;

/**
 * `enter` for a job on a session of its own, cheap enough for a crowd. Only the job that holds a gate
 * enters; the rest join, block on the gate, and pass through it one by one to read their results. New
 * arrivals soon get a new gate, so a frozen leader holds up only those at its own, and only for one call.
 *
 * Returns what `enter` does, `following` to be called again, or `leading` to go on with `enter`. A call
 * that has blocked never enters by itself: its caller may be gone, and the lease that it asked for is stale.
 */
export const FOLLOW: Procedure = {
  name: 'stocklock_lock_follow_v1',
  parameters: `p_name VARBINARY(1024), p_ticket VARBINARY(64), p_lease_ms BIGINT, p_group VARBINARY(64), p_holder BLOB,
    p_keep_ms BIGINT, p_max_queue INT, p_job LONGBLOB, p_block_seconds INT`,
  body: `follow: BEGIN
    DECLARE v_now BIGINT DEFAULT ${NOW_MS};
    DECLARE v_gate VARCHAR(64) CHARACTER SET ascii
      DEFAULT SHA2(CONCAT(DATABASE(), HEX(p_name), p_group, v_now DIV ${GATE_SPAN_MS}), 224);
    DECLARE v_state VARCHAR(16) DEFAULT 'following';
    DECLARE v_is_refused BOOLEAN DEFAULT FALSE;
    DECLARE v_result LONGBLOB;
    ${REFUSE_ON_EARLY_ERROR}

    IF p_keep_ms IS NULL THEN
      ${throughTurnstile(READ_STATE)}
    ELSEIF GET_LOCK(v_gate, 0) THEN
      SET v_has_joined = TRUE;
      CALL stocklock_lock_enter_v1(p_name, p_ticket, p_lease_ms, p_group, p_holder, p_keep_ms, p_max_queue, p_job);
      LEAVE follow;
    ELSE
      ${throughTurnstile(JOIN_QUEUE)}
    END IF;

    IF v_is_refused THEN
      SET v_state = 'refused';
    ELSEIF v_state = 'following' THEN
      IF GET_LOCK(v_gate, p_block_seconds) THEN ${PASS_GATE_OR_LEAD} END IF;
    END IF;
    SELECT v_state, NULL, v_result;
  END`,
};
