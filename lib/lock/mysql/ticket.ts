import { msUntil, nowMs } from '../../clock.ts';
import { errorNumber, isMissingSchema, literal, READ_ONLY_ERRORS } from '../../db/mysql.ts';
import type { Departure, Parcel, Standing, Ticket, TicketRequest } from '../backend.ts';
import type { Connections, Loan } from './connections.ts';

type EnterReply = [
  [[state: Standing['state'] | 'following' | 'leading', number: number | null, text: string | null]],
  jobs: [ticket: string, job: string, cameEarlier: number][],
];
type LeaveReply = [[[state: Departure['state'], result?: string]]];

/** With no bell to listen to, a waiter checks at doubling intervals up to this. */
const MAX_UNRUNG_CHECK_MS = 128;
/** The longest that a job blocks at a gate in one call. MySQL 8 takes only whole seconds. */
const MAX_BLOCK_SECONDS = 2;
/** Kept back from a ticket's time, for the reply and a withdrawal. */
const BLOCK_RESERVE_MS = 500;
/** How often a follower checks once it has too little time left to block. */
const FOLLOW_POLL_MS = 250;

export class MysqlTicket implements Ticket {
  readonly #connections: Connections;
  readonly #id: string;
  readonly #request: TicketRequest;
  readonly #nameAndTicket: string;
  #loan: Loan;
  readonly #keepUntilMs: number;
  #hasLoan = true;
  #isFollowing: boolean;
  #closuresBefore?: number;
  #bellAhead?: string;
  #mayHaveBell = false;
  #isHolder = false;
  #unrungCheckMs = 1;

  constructor(connections: Connections, id: string, request: TicketRequest) {
    this.#connections = connections;
    this.#id = id;
    this.#request = request;
    this.#nameAndTicket = `${literal(request.key)}, '${id}'`;
    this.#loan = connections.borrow(request.key, { wantsOwn: request.job !== undefined });
    this.#keepUntilMs = nowMs() + request.keepMs;
    this.#isFollowing =
      this.#loan.isOwn && !request.isAbortable && !request.isUrgent && this.#blockSeconds() > 0;
  }

  connect(): Promise<unknown> | undefined {
    const { session } = this.#loan.lane;
    if (session.isOpen) return undefined;
    return session.open().catch((error: unknown) => {
      const shared = this.#hasLoan && this.#connections.shareOpenLane();
      if (!shared) throw error;
      this.#loan.giveBack();
      this.#loan = shared;
      this.#isFollowing = false;
    });
  }

  async join(leaseMs: number): Promise<Standing> {
    const standing = await this.#join(leaseMs);
    if (
      standing.state !== 'refused' ||
      this.reconnected() ||
      !READ_ONLY_ERRORS.includes(errorNumber(standing.cause))
    )
      return standing;
    // After a failover, an old connection still reaches the demoted server.
    this.#loan.lane.session.close();
    return this.#join(leaseMs);
  }

  check(leaseMs: number): Promise<Standing> {
    return this.#enter(leaseMs, 'NULL, NULL, NULL');
  }

  async wake(): Promise<undefined> {
    await (this.#bellAhead ? this.#connections.ring(this.#bellAhead) : new Promise(() => {}));
    return undefined;
  }

  async renew(leaseMs: number): Promise<boolean> {
    const sql = `CALL stocklock_lock_renew_v1(${this.#nameAndTicket}, ${leaseMs})`;
    const [[[isLive]]] = await this.#loan.lane.run<[[[number]]]>(sql, { isHolder: true });
    return isLive === 1;
  }

  async leave(results: Parcel[]): Promise<Departure> {
    const whose = `${this.#nameAndTicket}, ${this.#hasLoan && this.#loan.isOwn}`;
    const sql = this.#isHolder
      ? `CALL stocklock_lock_release_v1(${whose}, ${literal(JSON.stringify(results))})`
      : `CALL stocklock_lock_withdraw_v1(${whose})`;
    const reply = this.#loan.lane.run<LeaveReply>(sql, { isHolder: this.#isHolder });
    this.#mayHaveBell = false;
    // Given back at once, so that this process's next join lines up behind the release.
    if (this.#isHolder) this.close();
    const [[[state, result]]] = await reply;
    return state === 'served' ? { state, result: String(result) } : { state };
  }

  close(): void {
    if (!this.#hasLoan) return;
    this.#hasLoan = false;
    const { lane, isOwn, giveBack } = this.#loan;
    if (this.#mayHaveBell && lane.session.isOpen) {
      // A failure closes the session, which lets the bell go just as well.
      lane.run(isOwn ? 'DO RELEASE_ALL_LOCKS()' : `DO RELEASE_LOCK('${this.#id}')`).catch(() => {});
    }
    giveBack();
  }

  reconnected(): boolean {
    return this.#loan.lane.session.closures !== this.#closuresBefore;
  }

  #join(leaseMs: number): Promise<Standing> {
    const { keepMs, maxQueue, job } = this.#request;
    this.#closuresBefore = this.#loan.lane.session.closures;
    return this.#enter(leaseMs, `${keepMs}, ${maxQueue}, ${literal(job?.payload)}`).catch((cause: Error) =>
      isMissingSchema(cause.cause) ? { state: 'refused', cause } : Promise.reject(cause),
    );
  }

  async #enter(leaseMs: number, joinArguments: string): Promise<Standing> {
    const { job, holder } = this.#request;
    const terms = `${leaseMs}, ${literal(job?.group)}, ${literal(JSON.stringify(holder))}`;
    const all = `${this.#nameAndTicket}, ${terms}, ${joinArguments}`;
    const enter = `CALL stocklock_lock_enter_v1(${all})`;
    if (!this.#isFollowing) return this.#toStanding(await this.#loan.lane.run(enter));
    const seconds = this.#blockSeconds();
    const follow = `CALL stocklock_lock_follow_v1(${all}, ${seconds})`;
    return this.#toStanding(await this.#loan.lane.run(follow, { retrySql: enter, blocksMs: seconds * 1000 }));
  }

  #blockSeconds(): number {
    return Math.min(MAX_BLOCK_SECONDS, Math.floor(msUntil(this.#keepUntilMs - BLOCK_RESERVE_MS) / 1000));
  }

  #toStanding([[[state, number, text]], jobs]: EnterReply): Standing {
    this.#isFollowing = state === 'following';
    // A job that was refused while it held a gate still has the gate.
    this.#mayHaveBell ||=
      ['waiting', 'granted', 'leading'].includes(state) || (state === 'refused' && this.#loan.isOwn);
    switch (state) {
      case 'following':
        return { state: 'waiting', checkInMs: this.#blockSeconds() > 0 ? 0 : FOLLOW_POLL_MS };
      case 'leading':
        return { state: 'waiting', checkInMs: 0 };
      case 'granted':
        this.#isHolder = true;
        return {
          state,
          fence: Number(number),
          jobs: jobs.map(([id, payload]) => [id, payload]),
          earlierJobs: jobs.filter(([, , cameEarlier]) => cameEarlier).length,
        };
      case 'waiting':
        this.#bellAhead = text ?? undefined;
        if (text) return { state, checkInMs: Number(number) };
        this.#unrungCheckMs = Math.min(this.#unrungCheckMs * 2, MAX_UNRUNG_CHECK_MS);
        return { state, checkInMs: Math.min(Number(number), this.#unrungCheckMs) };
      case 'served':
        return { state, result: String(text) };
      case 'refused':
        return {
          state,
          cause: number ? Object.assign(new Error(String(text)), { errno: number }) : undefined,
        };
      default:
        return { state };
    }
  }
}
