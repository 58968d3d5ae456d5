import { procedure } from '../../db/migrations.ts';
import { NOW_MS } from '../../db/mysql.ts';
import { INSERT_WAITER, IS_QUEUED, QUEUE, throughTurnstile } from './fragments.ts';

/** Jobs that arrive this close together share a gate. The server's work per wait grows with the crowd at it. */
const GATE_SPAN_MS = 100;

const READ_RESULT = 'SELECT result INTO v_result FROM stocklock_results WHERE ticket = p_ticket;';
const IS_WAITER = 'EXISTS (SELECT 1 FROM stocklock_waiters WHERE ticket = p_ticket)';
const IS_HOLDER = 'EXISTS (SELECT 1 FROM stocklock_locks WHERE name = p_name AND owner = p_ticket)';

// Positions only grow, so the distance from the lowest that this session has seen bounds the queue's length.
const MAY_BE_FULL = 'LAST_INSERT_ID() >= IFNULL(@stocklock_lowest_position, 0) + p_max_queue';
const JOIN = `
  ${INSERT_WAITER}
  IF ${MAY_BE_FULL} THEN
    SELECT MIN(position) INTO @stocklock_lowest_position FROM stocklock_waiters;
    IF ${MAY_BE_FULL} THEN
      SELECT COUNT(*) >= p_max_queue INTO v_is_refused
        FROM ${QUEUE} WHERE ${IS_QUEUED} AND position < LAST_INSERT_ID();
      IF v_is_refused THEN
        DELETE FROM stocklock_waiters WHERE ticket = p_ticket AND is_taken = FALSE;
        SET v_is_refused = ROW_COUNT() = 1;
      END IF;
    END IF;
  END IF;`;

/**
 * `enter` for a job on a session of its own, cheap enough for a crowd. Only the job that holds a gate
 * enters; the rest join, block on the gate, and pass through it one by one to read their results. New
 * arrivals soon get a new gate, so a frozen leader holds up only those at its own, and only for one call.
 * Returns what `enter` does, or `following` when it should be called again.
 */
export const FOLLOW = procedure(
  'stocklock_lock_follow_v1',
  `(p_name VARBINARY(1024), p_ticket VARBINARY(64), p_lease_ms BIGINT, p_group VARBINARY(64), p_holder BLOB,
    p_keep_ms BIGINT, p_max_queue INT, p_job LONGBLOB, p_block_seconds INT)
  SQL SECURITY INVOKER
  follow: BEGIN
    DECLARE v_now BIGINT DEFAULT ${NOW_MS};
    DECLARE v_gate VARCHAR(64) CHARACTER SET ascii
      DEFAULT SHA2(CONCAT(DATABASE(), HEX(p_name), p_group, v_now DIV ${GATE_SPAN_MS}), 224);
    DECLARE v_is_refused, v_is_in BOOLEAN;
    DECLARE v_result LONGBLOB;

    at_gate: BEGIN
      IF p_keep_ms IS NULL THEN
        ${throughTurnstile(`SELECT ${IS_WAITER} INTO v_is_in; ${READ_RESULT}`)}
        IF NOT v_is_in THEN LEAVE at_gate; END IF;
      ELSEIF GET_LOCK(v_gate, 0) THEN
        LEAVE at_gate;
      ELSE
        ${throughTurnstile(JOIN)}
        IF v_is_refused THEN
          SELECT 'refused', NULL, NULL;
          LEAVE follow;
        END IF;
      END IF;
      IF NOT GET_LOCK(v_gate, p_block_seconds) THEN
        SELECT 'following', NULL, NULL;
        LEAVE follow;
      END IF;
      ${READ_RESULT}
      SET p_keep_ms = NULL;
    END;

    IF v_result IS NOT NULL THEN
      SELECT 'served', RELEASE_LOCK(v_gate), v_result;
    ELSE
      CALL stocklock_lock_enter_v1(p_name, p_ticket, p_lease_ms, p_group, p_holder, p_keep_ms, p_max_queue, p_job);
      SELECT ${IS_HOLDER} OR ${IS_WAITER} INTO v_is_in;
      IF NOT v_is_in THEN DO RELEASE_LOCK(v_gate); END IF;
    END IF;
  END`,
);
