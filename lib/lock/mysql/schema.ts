import { procedure, type Schema } from '../../db/migrations.ts';
import { NOW_MICROS, NOW_MS } from '../../db/mysql.ts';
import { CLAIM_WINDOW_MS, GROUP_BYTES, RESULT_TTL_MS } from '../backend.ts';

/** A released lock's row is kept this long, so that its fence grows even if the clock steps back. */
const IDLE_ROW_MS = 60_000;

// Names are binary, because every collation that both servers have would merge some of them.
const TABLES = [
  `CREATE TABLE IF NOT EXISTS stocklock_locks (
    name VARBINARY(1024) NOT NULL PRIMARY KEY,
    owner VARBINARY(64) NULL,
    fence BIGINT NOT NULL DEFAULT 0,
    expires_at_ms BIGINT NOT NULL DEFAULT 0 COMMENT 'or when it was released',
    taken_through BIGINT NOT NULL DEFAULT 0 COMMENT 'the last position that a holder took',
    holder BLOB NULL COMMENT 'JSON: host, pid, function, request, remark',
    KEY by_expiry (expires_at_ms)
  ) ENGINE = InnoDB`,
  `CREATE TABLE IF NOT EXISTS stocklock_waiters (
    position BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    name VARBINARY(1024) NOT NULL,
    ticket VARBINARY(64) NOT NULL,
    is_taken BOOLEAN NOT NULL DEFAULT FALSE,
    joined_at_ms BIGINT NOT NULL,
    keep_until_ms BIGINT NOT NULL,
    job_group VARBINARY(64) NULL,
    job LONGBLOB NULL,
    UNIQUE KEY by_ticket (ticket),
    KEY queue (name, is_taken, position)
  ) ENGINE = InnoDB`,
  `CREATE TABLE IF NOT EXISTS stocklock_results (
    ticket VARBINARY(64) NOT NULL PRIMARY KEY,
    result LONGBLOB NULL COMMENT 'NULL when the ticket was skipped',
    expires_at_ms BIGINT NOT NULL,
    KEY by_expiry (expires_at_ms)
  ) ENGINE = InnoDB`,
];

const ROLL_BACK_ON_ERROR = 'DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;';
const IS_QUEUED = 'name = p_name AND is_taken = FALSE AND keep_until_ms > v_now';
const QUEUE = 'stocklock_waiters FORCE INDEX (queue)';

/*
 * The tables decide who holds a lock. GET_LOCK is only a doorbell: a ticket that others may wait behind
 * holds a user lock named after itself, and they block on that. Each ticket has its own bell, so a frozen
 * session silences one bell for one check interval and nothing after it.
 */
const bell = (ticket: string): string => `CONVERT(${ticket} USING ascii)`;
const hasBell = (ticket: string): string => `IS_USED_LOCK(${bell(ticket)}) IS NOT NULL`;
const TAKE_BELL = `IF NOT (${hasBell('p_ticket')}) THEN DO GET_LOCK(${bell('p_ticket')}, 0); END IF;`;

// It is a job's turn also when the head is of its group, since the holder takes the head's job first.
const READ_LOCK_AND_HEAD = `
  SET v_owner = NULL, v_expires = 0, v_head = NULL, v_is_my_turn = FALSE;
  SELECT ${NOW_MS} INTO v_now;
  SELECT owner, expires_at_ms INTO v_owner, v_expires FROM stocklock_locks WHERE name = p_name;
  SELECT ticket, ticket = p_ticket OR IFNULL(job_group = p_group, FALSE), GREATEST(joined_at_ms, v_expires) + ${CLAIM_WINDOW_MS}
    INTO v_head, v_is_my_turn, v_claim_by
    FROM ${QUEUE} WHERE ${IS_QUEUED} ORDER BY position LIMIT 1;
  SET v_is_held = v_owner IS NOT NULL AND v_expires > v_now;`;

const TAKE_JOBS = `
  SELECT MAX(position) INTO v_last_taken FROM (
    SELECT position, SUM(LENGTH(job)) OVER (ORDER BY position) - LENGTH(job) AS bytes_before
    FROM ${QUEUE} WHERE ${IS_QUEUED} AND job_group = p_group
  ) AS jobs WHERE bytes_before < ${GROUP_BYTES};
  UPDATE ${QUEUE} SET is_taken = TRUE WHERE ${IS_QUEUED} AND job_group = p_group AND position <= v_last_taken;
  UPDATE stocklock_locks SET taken_through = COALESCE(v_last_taken, v_position, taken_through) WHERE name = p_name;`;

// A process that missed one turn would miss the next, so all of its tickets go at once.
const IS_HEADS_CLIENT = `${IS_QUEUED} AND SUBSTRING_INDEX(ticket, ':', 1) = SUBSTRING_INDEX(v_head, ':', 1)`;
const SKIP_HEAD = `
  INSERT IGNORE INTO stocklock_results
    SELECT ticket, NULL, v_now + ${RESULT_TTL_MS} FROM ${QUEUE} WHERE ${IS_HEADS_CLIENT};
  DELETE FROM stocklock_waiters WHERE ${IS_HEADS_CLIENT};
  UPDATE stocklock_locks SET owner = NULL, holder = NULL, expires_at_ms = v_now WHERE name = p_name;`;

/** A waiter listens to whoever is just before it. Jobs are served together, so they take no bell to wait. */
const CHOOSE_BELL = `
  IF p_group IS NULL THEN ${TAKE_BELL} END IF;
  IF NOT v_is_taken AND NOT v_is_my_turn THEN
    SELECT ticket INTO v_bell FROM ${QUEUE}
      WHERE ${IS_QUEUED} AND position < v_position AND ${hasBell('ticket')}
      ORDER BY position DESC LIMIT 1;
  END IF;
  IF v_bell IS NULL AND v_is_held AND ${hasBell('v_owner')} THEN SET v_bell = v_owner; END IF;`;

const INSERT_WAITER = `INSERT INTO stocklock_waiters (name, ticket, joined_at_ms, keep_until_ms, job_group, job)
  VALUES (p_name, p_ticket, v_now, v_now + p_keep_ms, p_group, p_job);`;

/** Joins, or with a null `p_keep_ms` checks. Returns (state, number, text), and after a grant its jobs. */
const ENTER = procedure(
  'stocklock_lock_enter_v1',
  `(p_name VARBINARY(1024), p_ticket VARBINARY(64), p_lease_ms BIGINT, p_group VARBINARY(64), p_holder BLOB,
    p_keep_ms BIGINT, p_max_queue INT, p_job LONGBLOB)
  SQL SECURITY INVOKER
  entering: BEGIN
    DECLARE v_now, v_position, v_expires, v_claim_by, v_last_taken BIGINT;
    DECLARE v_owner, v_head, v_bell VARBINARY(64);
    DECLARE v_is_taken, v_is_held, v_is_my_turn, v_has_result BOOLEAN DEFAULT FALSE;
    DECLARE v_result LONGBLOB;
    ${ROLL_BACK_ON_ERROR}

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
          DELETE FROM stocklock_waiters WHERE ticket = p_ticket AND is_taken = FALSE;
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
          COMMIT;
          LEAVE deciding;
        ELSEIF NOT v_is_held AND v_head IS NULL THEN
          -- The ticket has outstayed its own time.
          DELETE FROM stocklock_waiters WHERE ticket = p_ticket AND is_taken = FALSE;
        ELSEIF NOT v_is_held AND v_claim_by <= v_now THEN
          ${SKIP_HEAD}
        END IF;
        COMMIT;
      ELSEIF v_position IS NULL THEN
        -- The span of positions is a cheap upper bound of the queue's length.
        IF p_max_queue = 0 OR (SELECT MAX(position) - MIN(position) + 1 FROM stocklock_waiters) >= p_max_queue THEN
          IF (SELECT COUNT(*) FROM ${QUEUE} WHERE ${IS_QUEUED}) >= p_max_queue THEN
            SELECT 'refused', NULL, NULL;
            LEAVE entering;
          END IF;
        END IF;
        ${INSERT_WAITER}
      ELSE
        ${CHOOSE_BELL}
        SELECT 'waiting', IF(v_is_held, v_expires, v_claim_by) - v_now, v_bell;
        LEAVE entering;
      END IF;
    END LOOP;

    SELECT IF(COUNT(*) = 1, 'granted', 'missing'), MAX(fence), NULL
      FROM stocklock_locks WHERE name = p_name AND owner = p_ticket;
    SELECT ticket, job, IFNULL(position < v_position, TRUE) FROM ${QUEUE} WHERE name = p_name AND is_taken = TRUE ORDER BY position;
  END`,
);

/**
 * The short way for a job under contention: join, block until the group is served, and read the result,
 * in one call of few statements. The first job to arrive after a grant takes that fence's gate and leads;
 * the rest block on the gate. With no result to return, the caller goes on by checking.
 */
const FOLLOW = procedure(
  'stocklock_lock_follow_v1',
  `(p_name VARBINARY(1024), p_ticket VARBINARY(64), p_group VARBINARY(64), p_keep_ms BIGINT, p_max_queue INT, p_job LONGBLOB)
  SQL SECURITY INVOKER
  joining: BEGIN
    DECLARE v_now BIGINT DEFAULT ${NOW_MS};
    DECLARE v_bell VARCHAR(64) CHARACTER SET ascii;
    DECLARE v_is_taken, v_may_be_full BOOLEAN DEFAULT TRUE;

    ${INSERT_WAITER}
    -- A locking read waits out a grant in progress, which decides the group that this job is in.
    SELECT IF(is_taken, owner, SHA2(CONCAT(DATABASE(), HEX(p_name), p_group, fence), 224)), is_taken,
        position - taken_through > p_max_queue
      INTO v_bell, v_is_taken, v_may_be_full
      FROM stocklock_locks AS l STRAIGHT_JOIN stocklock_waiters AS w ON w.position = LAST_INSERT_ID()
      WHERE l.name = p_name LOCK IN SHARE MODE;

    IF v_may_be_full THEN
      IF (SELECT COUNT(*) FROM ${QUEUE} WHERE ${IS_QUEUED} AND position < LAST_INSERT_ID()) >= p_max_queue THEN
        DELETE FROM stocklock_waiters WHERE ticket = p_ticket AND is_taken = FALSE;
        IF ROW_COUNT() = 1 THEN
          SELECT 'refused', NULL, NULL;
          LEAVE joining;
        END IF;
      END IF;
    END IF;
    IF v_bell IS NULL OR NOT v_is_taken AND GET_LOCK(v_bell, 0) THEN
      SELECT 'waiting', 0, NULL;
      LEAVE joining;
    END IF;
    DO IF(GET_LOCK(v_bell, 1), RELEASE_LOCK(v_bell), 0);
    SELECT 'served', NULL, result FROM stocklock_results WHERE ticket = p_ticket AND result IS NOT NULL;
  END`,
);

/** Returns 1 if the lease was live. It does not count changed rows, which depends on a client flag. */
const RENEW = procedure(
  'stocklock_lock_renew_v1',
  `(p_name VARBINARY(1024), p_ticket VARBINARY(64), p_lease_ms BIGINT)
  SQL SECURITY INVOKER
  BEGIN
    DECLARE v_now BIGINT DEFAULT ${NOW_MS};
    UPDATE stocklock_locks SET expires_at_ms = v_now + p_lease_ms
      WHERE name = p_name AND owner = p_ticket AND expires_at_ms > v_now;
    SELECT COUNT(*) FROM stocklock_locks WHERE name = p_name AND owner = p_ticket AND expires_at_ms > v_now;
  END`,
);

/** Removes leases that expired `p_age_ms` ago or more, abandoned waiters, old results and idle rows. */
const SWEEP = procedure(
  'stocklock_lock_sweep_v1',
  `(p_limit INT, p_age_ms BIGINT, OUT p_locks INT, OUT p_waiters INT)
  SQL SECURITY INVOKER
  BEGIN
    DECLARE v_now BIGINT DEFAULT ${NOW_MS};
    DECLARE v_name VARBINARY(1024);
    DECLARE v_was_held BOOLEAN;
    -- Read without locks and deleted one by one in name order, so that nothing can deadlock with a takeover.
    DECLARE stale CURSOR FOR SELECT name FROM (
      SELECT name FROM stocklock_locks WHERE ${isStale()} LIMIT p_limit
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
        WHERE name = v_name AND ${isStale()} FOR UPDATE SKIP LOCKED;
      IF v_was_held IS NOT NULL THEN
        DELETE FROM stocklock_locks WHERE name = v_name;
        DELETE FROM stocklock_waiters WHERE name = v_name AND is_taken = TRUE;
        SET p_locks = p_locks + v_was_held;
      END IF;
    END LOOP;
    COMMIT;
    CLOSE stale;

    SET p_waiters = 0;
    IF EXISTS (SELECT 1 FROM stocklock_waiters WHERE is_taken = FALSE AND keep_until_ms <= v_now - p_age_ms) THEN
      DELETE FROM stocklock_waiters WHERE is_taken = FALSE AND keep_until_ms <= v_now - p_age_ms
        ORDER BY position LIMIT p_limit;
      SET p_waiters = ROW_COUNT();
    END IF;
    DELETE FROM stocklock_results WHERE expires_at_ms <= v_now ORDER BY expires_at_ms LIMIT 20000;
  END`,
);

function isStale(): string {
  return `expires_at_ms <= v_now - p_age_ms AND (owner IS NOT NULL OR expires_at_ms <= v_now - ${IDLE_ROW_MS})`;
}

/** Releases or withdraws. `p_results` is JSON: [[ticket, result], ...]. Returns (state, null, result). */
const LEAVE = procedure(
  'stocklock_lock_leave_v1',
  `(p_name VARBINARY(1024), p_ticket VARBINARY(64), p_owns_session BOOLEAN, p_results LONGTEXT CHARACTER SET utf8mb4)
  SQL SECURITY INVOKER
  BEGIN
    DECLARE v_now BIGINT DEFAULT ${NOW_MS};
    DECLARE v_expires BIGINT;
    DECLARE v_state VARCHAR(16) DEFAULT 'missing';
    DECLARE v_result LONGBLOB;
    ${ROLL_BACK_ON_ERROR}

    START TRANSACTION;
    SELECT expires_at_ms INTO v_expires FROM stocklock_locks WHERE name = p_name AND owner = p_ticket FOR UPDATE;
    IF v_expires IS NOT NULL THEN
      IF v_expires > v_now THEN SET v_state = 'released'; END IF;
      IF p_results <> '[]' THEN
        INSERT INTO stocklock_results
          SELECT ticket, result, v_now + ${RESULT_TTL_MS} FROM JSON_TABLE(p_results, '$[*]' COLUMNS (
            ticket VARCHAR(64) CHARACTER SET utf8mb4 PATH '$[0]',
            result LONGTEXT CHARACTER SET utf8mb4 PATH '$[1]'
          )) AS given;
      END IF;
      DELETE FROM stocklock_waiters WHERE name = p_name AND is_taken = TRUE;
      UPDATE stocklock_locks SET owner = NULL, holder = NULL, expires_at_ms = ${NOW_MS} WHERE name = p_name;
    ELSE
      DELETE FROM stocklock_waiters WHERE ticket = p_ticket AND is_taken = FALSE;
      IF ROW_COUNT() = 1 THEN
        SET v_state = 'withdrawn';
      ELSEIF EXISTS (SELECT 1 FROM stocklock_waiters WHERE ticket = p_ticket) THEN
        SET v_state = 'taken';
      ELSE
        SELECT IF(result IS NULL, 'withdrawn', 'served'), result INTO v_state, v_result
          FROM stocklock_results WHERE ticket = p_ticket;
      END IF;
    END IF;
    COMMIT;
    DO IF(p_owns_session, RELEASE_ALL_LOCKS(), RELEASE_LOCK(${bell('p_ticket')}));
    SELECT v_state, NULL, v_result;

    -- Now and then, so that the tables stay small without a reaper too.
    IF RAND() < 1 / 16 THEN
      BEGIN
        DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END;
        CALL stocklock_lock_sweep_v1(100, ${IDLE_ROW_MS}, v_now, v_expires);
      END;
    END IF;
  END`,
);

const REAP = procedure(
  'stocklock_lock_reap_v1',
  `(p_limit INT)
  SQL SECURITY INVOKER
  BEGIN
    DECLARE v_locks, v_waiters INT;
    CALL stocklock_lock_sweep_v1(p_limit, 0, v_locks, v_waiters);
    SELECT v_locks, v_waiters;
  END`,
);

export const lockSchema: Schema = {
  component: 'lock',
  migrations: [[...TABLES, ...ENTER, ...FOLLOW, ...RENEW, ...SWEEP, ...LEAVE, ...REAP]],
};
