import { msUntil, nowMs } from '../../clock.ts';
import { literal, NOW_MS } from '../../db/mysql.ts';
import { type Call, wasRolledBack } from '../../db/session.ts';
import type { LockRequest, RequestOptions, Status } from '../backend.ts';
import { parseStatus } from '../replies.ts';
import { ENTER } from './enter.ts';
import { LEAVE, releaseUserLocks } from './leave.ts';
import type { Sessions } from './sessions.ts';

/** With nobody to block on, a waiter checks at doubling intervals up to this. */
const MAX_POLL_MS = 50;
/** How often a job checks once it has too little of its wait left to block, as happens to a whole crowd at once. */
const LAST_POLL_MS = 250;
/** The longest that a job blocks in one call. MySQL takes only whole seconds. */
const MAX_BLOCK_SECONDS = 2;
/** Kept back from a wait, for the reply and a withdrawal. */
const BLOCK_RESERVE_MS = 500;

/** A job gets a session of its own if one is spare, so that it can join, block and get its result in one call. */
export function mysqlRequest(sessions: Sessions, id: string, options: RequestOptions): LockRequest {
  const { key, permits, keepMs, maxQueue, isUrgent = false, job } = options;
  const [name, holder, group] = [key, JSON.stringify(options.holder), job?.group].map(literal);
  const blockUntilMs = nowMs() + keepMs - BLOCK_RESERVE_MS;
  const borrowed = sessions.borrow(job !== undefined && !options.signal);
  let session = borrowed;
  let interruptionsBefore: number | undefined;
  let [isClosed, mayBlock, pollMs] = [false, false, 1];
  /** What the last `enter` said, and which request it named to block on. */
  let [status, ahead]: [Status?, string?] = [];

  const wasInterrupted = (): boolean =>
    session.interruptions > (interruptionsBefore ?? session.interruptions);

  async function open(): Promise<void> {
    session = await sessions.open(session);
  }

  async function send(sql: Call['sql'], blocksMs = 0): Promise<string[]> {
    interruptionsBefore ??= session.interruptions;
    return String(await session.send({ key, sql, blocksMs })).split('\n');
  }

  function close(): void {
    if (isClosed) return;
    isClosed = true;
    // A failure closes the session, which lets go of its user locks just as well.
    if (session.isOpen && (status?.state === 'waiting' || status?.state === 'granted'))
      send(() => `SELECT ${releaseUserLocks(`'${id}'`)}`).catch(() => {});
    sessions.giveBack(borrowed);
  }

  return {
    id,
    wasInterrupted,
    close,
    connect: () => (session.isOpen ? undefined : open()),

    async enter(leaseMs) {
      const isJoining = !status;
      const seconds = Math.min(MAX_BLOCK_SECONDS, Math.floor(msUntil(blockUntilMs) / 1000));
      if (isJoining) mayBlock = session === borrowed && session !== sessions.shared && seconds > 0;
      const joining = isJoining ? `${keepMs}, ${maxQueue}, ${literal(job?.payload)}` : 'NULL, NULL, NULL';
      const sql: Call['sql'] = (isAlone, isRepeat) =>
        `CALL ${ENTER.name}(${name}, '${id}', ${permits}, ${leaseMs}, ${holder}, ${group}, ${isUrgent}, ${joining},
          ${isJoining && !isRepeat}, ${isAlone}, ${isAlone && mayBlock ? seconds : 'NULL'})`;
      try {
        const lines = await send(sql, mayBlock ? seconds * 1000 : 0);
        [status, ahead] = [parseStatus(lines), mayBlock ? undefined : lines[2]];
      } catch (cause) {
        if (isJoining && wasRolledBack(cause) && !wasInterrupted()) return { state: 'refused', cause };
        throw cause;
      }
      if (status.state !== 'waiting' || ahead) return status;
      pollMs = mayBlock && seconds === 0 ? LAST_POLL_MS : Math.min(2 * pollMs, MAX_POLL_MS);
      return { ...status, checkInMs: Math.min(status.checkInMs, pollMs) };
    },

    async wait() {
      if (status?.state === 'waiting' && status.checkInMs <= 0) return undefined;
      await (ahead ? sessions.waitFor(ahead) : new Promise(() => {}));
    },

    async renew(leaseMs, fromId = id) {
      const sql = `UPDATE stocklock_leases SET id = '${id}', holder = ${holder}, expires_at_ms = ${NOW_MS} + ${leaseMs}
        WHERE name = ${name} AND id IN ('${id}', ${literal(fromId)}) AND expires_at_ms > ${NOW_MS}; SELECT ROW_COUNT()`;
      return (await send(() => sql))[0] === '1';
    },

    async leave({ results = [], note, keepMs = 0 } = {}) {
      const wasWaiting = status?.state === 'waiting';
      const left = `${keepMs}, ${literal(results[0] && JSON.stringify(results))}, ${group}, ${literal(note)}`;
      const reply = send((isAlone) => `CALL ${LEAVE.name}(${name}, '${id}', ${left}, ${isAlone})`);
      status &&= { state: 'withdrawn' };
      // At once, so that this process's next job lines up behind the release and opens no other connection.
      if (!wasWaiting) close();
      return parseStatus(await reply);
    },
  };
}
