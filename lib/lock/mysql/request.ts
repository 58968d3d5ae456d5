import { msUntil, nowMs } from '../../clock.ts';
import { literal } from '../../db/mysql.ts';
import { type Call, type Session, wasRolledBack } from '../../db/session.ts';
import type { LockRequest, Release, RequestOptions, Status } from '../backend.ts';
import { parseStatus } from '../replies.ts';
import type { Sessions } from './sessions.ts';

type Terms = (...how: Parameters<Call['sql']>) => unknown[];

/** With nobody to block on, a waiter checks at doubling intervals up to this. */
const MAX_POLL_MS = 50;
/** How often a job checks once it has too little of its wait left to block, as happens to a whole crowd at once. */
const LAST_POLL_MS = 250;
/** The longest that a job blocks in one call. MySQL takes only whole seconds. */
const MAX_BLOCK_SECONDS = 2;
/** Kept back from a wait, for the reply and a withdrawal. */
const BLOCK_RESERVE_MS = 500;

/** A job gets a session of its own if one is spare, so that it can join, block and get its result in one call. */
export class MysqlRequest implements LockRequest {
  readonly id: string;
  readonly #sessions: Sessions;
  readonly #options: RequestOptions;
  readonly #blockUntilMs: number;
  readonly #borrowed: Session;
  #session: Session;
  /** Set when the first call is sent. */
  #interruptionsBefore?: number;
  #hasLeft = false;
  #isClosed = false;
  #mayBlock = false;
  /** What the last `enter` said, and which request it named to block on. */
  #status?: Status;
  #ahead?: string;
  #pollMs = 1;

  constructor(sessions: Sessions, id: string, options: RequestOptions) {
    this.id = id;
    this.#sessions = sessions;
    this.#options = options;
    this.#borrowed = this.#session = sessions.borrow(options.job !== undefined && !options.isAbortable);
    this.#blockUntilMs = nowMs() + options.keepMs - BLOCK_RESERVE_MS;
  }

  async enter(leaseMs: number): Promise<Status> {
    if (this.#status) return this.#enter(leaseMs, false);
    try {
      await this.#connect();
      return this.#hasLeft ? { state: 'withdrawn' } : await this.#enter(leaseMs, true);
    } catch (cause) {
      const isCertain =
        this.#interruptionsBefore === undefined || (wasRolledBack(cause) && !this.wasInterrupted());
      return isCertain ? { state: 'refused', cause } : Promise.reject(cause);
    }
  }

  async wait(): Promise<undefined> {
    if (this.#status?.state === 'waiting' && this.#status.checkInMs <= 0) return;
    await (this.#ahead ? this.#sessions.waitFor(this.#ahead) : new Promise(() => {}));
  }

  async renew(leaseMs: number, fromId = this.id): Promise<boolean> {
    if (fromId !== this.id) await this.#connect();
    const terms = [literal(fromId), leaseMs, literal(JSON.stringify(this.#options.holder))];
    return (await this.#call('renew', () => terms))[0] === 'renewed';
  }

  async leave({ results = [], note, keepMs = 0 }: Release = {}): Promise<Status> {
    this.#hasLeft = this.#status?.state !== 'waiting';
    if (this.#interruptionsBefore === undefined) return { state: 'withdrawn' };
    const texts = [results[0] && JSON.stringify(results), this.#options.job?.group, note].map(literal);
    const reply = this.#call('leave', (isAlone) => [keepMs, ...texts, isAlone]);
    this.#status &&= { state: 'withdrawn' };
    // At once, so that this process's next job lines up behind the release and opens no other connection.
    if (this.#hasLeft) this.close();
    return parseStatus(await reply);
  }

  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    if (this.#session.isOpen && (this.#status?.state === 'waiting' || this.#status?.state === 'granted')) {
      // A failure closes the session, which lets go of the user lock just as well.
      this.#session
        .send({
          key: this.#options.key,
          sql: () =>
            `SELECT RELEASE_LOCK('${this.id}'), RELEASE_LOCK(IFNULL(@stocklock_crowd, '-')), @stocklock_crowd := NULL`,
        })
        .catch(() => {});
    }
    this.#sessions.giveBack(this.#borrowed);
  }

  wasInterrupted(): boolean {
    return this.#session.interruptions > (this.#interruptionsBefore ?? Number.POSITIVE_INFINITY);
  }

  async #connect(): Promise<void> {
    this.#session = await this.#sessions.opened(this.#session);
    this.#interruptionsBefore = this.#session.interruptions;
  }

  async #enter(leaseMs: number, isJoining: boolean): Promise<Status> {
    const { holder, permits, keepMs, maxQueue, isUrgent = false, job } = this.#options;
    const seconds = Math.min(MAX_BLOCK_SECONDS, Math.floor(msUntil(this.#blockUntilMs) / 1000));
    const hasOwnSession = this.#session === this.#borrowed && this.#session !== this.#sessions.shared;
    if (isJoining) this.#mayBlock = hasOwnSession && seconds > 0;
    const terms = [permits, leaseMs, literal(JSON.stringify(holder)), literal(job?.group), isUrgent];
    const joining = isJoining ? [keepMs, maxQueue, literal(job?.payload)] : ['NULL, NULL, NULL'];
    const all: Terms = (isAlone, isRepeat) => [
      ...terms,
      ...joining,
      isJoining && !isRepeat,
      isAlone,
      isAlone && this.#mayBlock ? seconds : 'NULL',
    ];
    const lines = await this.#call('enter', all, this.#mayBlock ? seconds * 1000 : 0);
    const status = parseStatus(lines);
    [this.#status, this.#ahead] = [status, this.#mayBlock ? undefined : lines[2]];
    if (status.state !== 'waiting' || this.#ahead) return status;
    this.#pollMs = this.#mayBlock && seconds === 0 ? LAST_POLL_MS : Math.min(2 * this.#pollMs, MAX_POLL_MS);
    return { ...status, checkInMs: Math.min(status.checkInMs, this.#pollMs) };
  }

  async #call(name: string, terms: Terms, blocksMs = 0): Promise<string[]> {
    const { key } = this.#options;
    const sql: Call['sql'] = (...how) =>
      `CALL stocklock_lock_${name}_v2(${literal(key)}, '${this.id}', ${terms(...how)})`;
    return String(await this.#session.send({ key, sql, blocksMs })).split('\n');
  }
}
