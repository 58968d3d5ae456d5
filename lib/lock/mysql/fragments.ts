import { ER_LOCK_DEADLOCK, NOW_MICROS } from '../../db/mysql.ts';

// Pieces of SQL that the lock's procedures share. `p_` names are parameters and `v_` names are variables.
// Reads are always SELECT ... INTO, because a subquery in an IF or a SET would lock the rows that it reads.

export const ROLL_BACK_ON_ERROR = 'DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;';
export const IS_QUEUED = 'name = p_name AND is_taken = FALSE AND keep_until_ms > v_now';
export const QUEUE = 'stocklock_waiters FORCE INDEX (queue)';

/** `ROW_COUNT()` is then 1 only if no holder has the ticket's job. */
export const LEAVE_UNLESS_TAKEN =
  'DELETE FROM stocklock_waiters WHERE ticket = p_ticket AND is_taken = FALSE;';

// Positions only grow, so the distance from the lowest that this session has seen bounds the queue's length.
const MAY_BE_FULL = 'LAST_INSERT_ID() >= IFNULL(@stocklock_lowest_position, 0) + p_max_queue';

/** Ends the id of an urgent ticket. */
export const URGENT = '!';
// In order of arrival, and below every position that the table hands out by itself.
const POSITION = `IF(RIGHT(p_ticket, 1) = '${URGENT}', ${NOW_MICROS} * 1024 + CONNECTION_ID() MOD 1024, NULL)`;

/** Until a joining ticket is in the tables, a failure certainly leaves its job unqueued. */
export const REFUSE_ON_EARLY_ERROR = `
  DECLARE v_has_joined BOOLEAN DEFAULT p_keep_ms IS NULL;
  DECLARE v_error INT;
  DECLARE v_message TEXT;
  DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
    GET DIAGNOSTICS CONDITION 1 v_error = MYSQL_ERRNO, v_message = MESSAGE_TEXT;
    ROLLBACK;
    IF v_has_joined OR v_error = ${ER_LOCK_DEADLOCK} THEN RESIGNAL; END IF;
    SELECT 'refused', v_error, v_message;
  END;`;

/** Adds the ticket, or sets `v_is_refused`. It counts only joins that have committed, so a few more can slip in. */
export const JOIN_QUEUE = `
  INSERT INTO stocklock_waiters (position, name, ticket, joined_at_ms, keep_until_ms, job_group, job)
    VALUES (${POSITION}, p_name, p_ticket, v_now, v_now + p_keep_ms, p_group, p_job);
  SET v_has_joined = TRUE;
  IF RIGHT(p_ticket, 1) <> '${URGENT}' AND ${MAY_BE_FULL} THEN
    SELECT MIN(position) INTO @stocklock_lowest_position FROM stocklock_waiters;
    IF ${MAY_BE_FULL} THEN
      SELECT COUNT(*) >= p_max_queue INTO v_is_refused
        FROM ${QUEUE} WHERE ${IS_QUEUED} AND position < LAST_INSERT_ID();
      IF v_is_refused THEN
        ${LEAVE_UNLESS_TAKEN}
        SET v_is_refused = ROW_COUNT() = 1;
      END IF;
    END IF;
  END IF;`;

/*
 * The tables decide who holds a lock. GET_LOCK is only a doorbell: a ticket that others may wait behind
 * holds a user lock named after itself, and they block on that. Each ticket has its own bell, so a frozen
 * session silences one bell for one check interval and nothing after it.
 */
export const bell = (ticket: string): string => `CONVERT(${ticket} USING ascii)`;
export const hasBell = (ticket: string): string => `IS_USED_LOCK(${bell(ticket)}) IS NOT NULL`;
export const TAKE_BELL = `IF NOT (${hasBell('p_ticket')}) THEN DO GET_LOCK(${bell('p_ticket')}, 0); END IF;`;

// A prime, so that connections spread evenly however many each client opens.
const TURNSTILES = 17;
const TURNSTILE = `CONCAT('stocklock-turnstile-', CONNECTION_ID() MOD ${TURNSTILES})`;

/** For what a whole crowd may run at once: a server with thousands of running threads only fights over its latches. */
export const throughTurnstile = (statements: string): string => `
  BEGIN
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN DO RELEASE_LOCK(${TURNSTILE}); RESIGNAL; END;
    DO GET_LOCK(${TURNSTILE}, 2);
    ${statements}
    DO RELEASE_LOCK(${TURNSTILE});
  END;`;
