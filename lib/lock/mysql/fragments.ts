// Pieces of SQL that the lock's procedures share. `p_` names are parameters and `v_` names are variables.

export const ROLL_BACK_ON_ERROR = 'DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;';
export const IS_QUEUED = 'name = p_name AND is_taken = FALSE AND keep_until_ms > v_now';
export const QUEUE = 'stocklock_waiters FORCE INDEX (queue)';

/*
 * The tables decide who holds a lock. GET_LOCK is only a doorbell: a ticket that others may wait behind
 * holds a user lock named after itself, and they block on that. Each ticket has its own bell, so a frozen
 * session silences one bell for one check interval and nothing after it.
 */
export const bell = (ticket: string): string => `CONVERT(${ticket} USING ascii)`;
export const hasBell = (ticket: string): string => `IS_USED_LOCK(${bell(ticket)}) IS NOT NULL`;
export const TAKE_BELL = `IF NOT (${hasBell('p_ticket')}) THEN DO GET_LOCK(${bell('p_ticket')}, 0); END IF;`;
