// Hundreds of jobs that each watched the lock would swamp the server. So jobs that arrive close together form a
// crowd, named by a user lock. The one that holds it is the watcher. The rest are followers: they only join the
// queue and block on that user lock, and then pass it on one by one as they read their results.
// These are steps of the procedure in enter.ts. A watcher's session keeps its crowd in @stocklock_crowd.

/** New arrivals soon form a new crowd, so a watcher that freezes holds up only its own. */
const CROWD_SPAN_MS = 100;
/** Only so many followers run at once, since more only fight over latches. A prime spreads them evenly. */
const SLOTS = 17;
const SLOT = `CONCAT('stocklock-slot-', CONNECTION_ID() MOD ${SLOTS})`;

export const FIND_CROWD = `
  IF p_block_seconds IS NOT NULL AND @stocklock_crowd IS NULL THEN
    SET v_crowd = SHA2(CONCAT_WS(' ', DATABASE(), HEX(p_name), p_group, p_is_urgent, v_now DIV ${CROWD_SPAN_MS}), 224);
    IF GET_LOCK(v_crowd, 0) THEN SET @stocklock_crowd = v_crowd; ELSE SET v_is_follower = TRUE; END IF;
  END IF;`;

/** When the server is too busy for it, a new job is refused and a queued one goes on waiting. */
export const TAKE_SLOT = `
  IF v_is_follower AND NOT GET_LOCK(${SLOT}, 1) THEN
    IF p_call = 'join' THEN SET v_status = 'refused'; END IF;
    IF p_call <> 'rejoin' THEN LEAVE deciding; END IF;
  END IF;`;

export const FREE_SLOT = `IF v_is_follower THEN DO RELEASE_LOCK(${SLOT}); END IF;`;

export const BLOCK_ON_WATCHER = `IF GET_LOCK(v_crowd, p_block_seconds) THEN SET @stocklock_crowd = v_crowd; END IF;`;

/** Wakes whoever blocks on the request `id`, or on the crowd that its session watches for. */
export const releaseUserLocks = (id: string): string =>
  `RELEASE_LOCK(${id}), RELEASE_LOCK(IFNULL(@stocklock_crowd, ${id})), @stocklock_crowd := NULL`;
