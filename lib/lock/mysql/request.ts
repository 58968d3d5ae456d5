import { msUntil, nowMs } from '../../clock.ts';
import { literal, NOW_MS } from '../../db/mysql.ts';
import { type Call, wasRolledBack } from '../../db/session.ts';
import type { LockRequest, RequestOptions } from '../backend.ts';
import { parseStatus } from '../replies.ts';
import { releaseUserLocks } from './crowd.ts';
import { ENTER } from './enter.ts';
import { LEAVE } from './leave.ts';
import type { Sessions } from './sessions.ts';

/** With nobody to block on, a waiter checks at doubling intervals up to this. */
const MAX_POLL_MS = 50;
/** How often a job checks once it has too little of its wait left to block, as a whole crowd does at once. */
const LAST_POLL_MS = 250;
/** The longest that a job blocks in one call. MySQL takes only whole seconds. */
const MAX_BLOCK_SECONDS = 2;
/** Kept back from a wait, for the reply and a withdrawal. */
const BLOCK_RESERVE_MS = 500;

/** A job gets a session of its own if one is spare, so that it can join, block and get its result in one call. */
export function mysqlRequest(sessions: Sessions, id: string, options: RequestOptions): LockRequest {
  const { key, permits, abandonAfterMs, maxQueue, isUrgent = false, job } = options;
  const [name, holder, group] = [key, JSON.stringify(options.holder), job?.group].map(literal);
  const blockUntilMs = nowMs() + abandonAfterMs - BLOCK_RESERVE_MS;
  const borrowed = sessions.borrow(job !== undefined && !options.signal);
  /** Another than the borrowed one, if the server gives no more connections. */
  let session = borrowed;
  let interruptionsBefore: number | undefined;
  /** What the last `enter` said, until it leaves. */
  let state: 'new' | 'waiting' | 'granted' | 'done' = 'new';
  let isClosed = false;
  let blocksInEnter = false;
  let isCheckDue = false;
  let pollMs = 1;
  /** The request whose user lock `wait` blocks on. */
  let ahead: string | undefined;

  const wasInterrupted = (): boolean =>
    session.interruptions > (interruptionsBefore ?? Number.POSITIVE_INFINITY);

  async function open(): Promise<void> {
    session = await sessions.open(session);
  }

  async function send(sql: Call['sql'], blocksMs = 0): Promise<string[]> {
    interruptionsBefore ??= session.interruptions;
    return String(await session.send({ key, sql, blocksMs })).split('\n');
  }

  function sendEnter(leaseMs: number, blockSeconds?: number): Promise<string[]> {
    const isJoining = state === 'new';
    const terms = `${name}, '${id}', ${permits}, ${leaseMs}, ${holder}, ${group},
      ${literal(isJoining ? job?.payload : undefined)}, ${isUrgent}, ${abandonAfterMs}, ${maxQueue}`;
    const sql: Call['sql'] = (isAlone, isRepeat) => {
      const call = !isJoining ? 'check' : isRepeat ? 'rejoin' : 'join';
      return `CALL ${ENTER.name}('${call}', ${terms}, ${isAlone}, ${isAlone ? (blockSeconds ?? null) : null})`;
    };
    return send(sql, (blockSeconds ?? 0) * 1000);
  }

  function close(): void {
    if (isClosed) return;
    isClosed = true;
    // A failure closes the session, which lets go of its user locks just as well.
    if (session.isOpen && (state === 'waiting' || state === 'granted'))
      send(() => `SELECT ${releaseUserLocks(`'${id}'`)}`).catch(() => {});
    sessions.giveBack(borrowed);
  }

  return {
    id,
    wasInterrupted,
    close,
    connect: () => (session.isOpen ? undefined : open()),

    async enter(leaseMs) {
      const seconds = Math.min(MAX_BLOCK_SECONDS, Math.floor(msUntil(blockUntilMs) / 1000));
      const hasOwnSession = session === borrowed && session !== sessions.shared;
      if (state === 'new') blocksInEnter = hasOwnSession && seconds > 0;
      let lines: string[];
      try {
        lines = await sendEnter(leaseMs, blocksInEnter ? seconds : undefined);
      } catch (cause) {
        if (state === 'new' && wasRolledBack(cause) && !wasInterrupted())
          return { state: 'unavailable', cause };
        throw cause;
      }
      const status = parseStatus(lines);
      state = status.state === 'waiting' || status.state === 'granted' ? status.state : 'done';
      if (status.state !== 'waiting') return status;
      ahead = blocksInEnter ? undefined : lines[2];
      isCheckDue = status.checkInMs <= 0;
      if (ahead) return status;
      pollMs = blocksInEnter && seconds === 0 ? LAST_POLL_MS : Math.min(2 * pollMs, MAX_POLL_MS);
      return { ...status, checkInMs: Math.min(status.checkInMs, pollMs) };
    },

    async wait() {
      if (!isCheckDue) await (ahead ? sessions.waitFor(ahead) : new Promise(() => {}));
    },

    async renew(leaseMs, fromId = id) {
      const sql = `
        UPDATE stocklock_leases SET id = '${id}', holder = ${holder}, expires_at_ms = ${NOW_MS} + ${leaseMs}
          WHERE name = ${name} AND id IN ('${id}', ${literal(fromId)}) AND expires_at_ms > ${NOW_MS};
        SELECT ROW_COUNT()`;
      return (await send(() => sql))[0] === '1';
    },

    async leave({ results = [], note, keepLeaseMs = 0 } = {}) {
      const resultsJson = results.length > 0 ? JSON.stringify(results) : undefined;
      const release = `${keepLeaseMs}, ${literal(resultsJson)}, ${group}, ${literal(note)}`;
      const reply = send((isAlone) => `CALL ${LEAVE.name}(${name}, '${id}', ${release}, ${isAlone})`);
      const wasWaiting = state === 'waiting';
      state = 'done';
      // At once, so that this process's next job lines up behind the release and opens no other connection.
      if (!wasWaiting) close();
      return parseStatus(await reply);
    },
  };
}
