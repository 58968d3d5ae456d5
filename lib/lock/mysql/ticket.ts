import { literal } from '../../db/mysql.ts';
import type { Departure, Parcel, Standing, Ticket, TicketRequest } from '../backend.ts';
import type { Connections, Loan } from './connections.ts';

type Row<State> = [state: State, number: number | null, text: Buffer | null];
type EnterReply = [[Row<Standing['state']>?], jobs: [ticket: Buffer, job: Buffer, cameEarlier: number][]];

/** With no bell to listen to, a waiter checks at doubling intervals up to this. */
const MAX_UNRUNG_CHECK_MS = 128;
/** Following blocks for up to a second, so it suits only waits that are longer. */
const MIN_FOLLOW_MS = 1500;

export class MysqlTicket implements Ticket {
  readonly #connections: Connections;
  readonly #id: string;
  readonly #request: TicketRequest;
  readonly #nameAndTicket: string;
  readonly #loan: Loan;
  #hasLoan = true;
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
  }

  connect(): Promise<unknown> | undefined {
    const { session } = this.#loan.lane;
    return session.isOpen ? undefined : session.open();
  }

  async join(leaseMs: number): Promise<Standing> {
    const { keepMs, maxQueue, job } = this.#request;
    const { lane, isOwn } = this.#loan;
    this.#closuresBefore = lane.session.closures;
    const joinArguments = `${keepMs}, ${maxQueue}, ${literal(job?.payload)}`;
    const enter = (): string => this.#enterSql(leaseMs, joinArguments);
    const follows = isOwn && this.#connections.isContended && keepMs >= MIN_FOLLOW_MS;
    const sql = follows
      ? `CALL stocklock_lock_follow_v1(${this.#nameAndTicket}, ${literal(job?.group)}, ${joinArguments})`
      : enter();
    return this.#toStanding(await lane.run(sql, { retrySql: enter }));
  }

  async check(leaseMs: number): Promise<Standing> {
    return this.#toStanding(await this.#loan.lane.run(this.#enterSql(leaseMs, 'NULL, NULL, NULL')));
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
    const ownsSession = this.#hasLoan && this.#loan.isOwn;
    const sql = `CALL stocklock_lock_leave_v1(${this.#nameAndTicket}, ${ownsSession}, ${literal(JSON.stringify(results))})`;
    const reply = this.#loan.lane.run<[[Row<Departure['state']>]]>(sql, { isHolder: this.#isHolder });
    this.#mayHaveBell = false;
    // Given back at once, so that this process's next join lines up behind the release.
    if (this.#isHolder) this.close();
    const [[[state, , result]]] = await reply;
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

  #enterSql(leaseMs: number, joinArguments: string): string {
    const { job, holder } = this.#request;
    const terms = `${leaseMs}, ${literal(job?.group)}, ${literal(JSON.stringify(holder))}`;
    return `CALL stocklock_lock_enter_v1(${this.#nameAndTicket}, ${terms}, ${joinArguments})`;
  }

  #toStanding([[row], jobs]: EnterReply): Standing {
    const [state, number, text] = row ?? ['waiting', 0, null];
    this.#mayHaveBell ||= state === 'waiting' || state === 'granted';
    if (this.#request.job) this.#connections.isContended = state !== 'granted' || jobs.length > 0;
    switch (state) {
      case 'granted':
        this.#isHolder = true;
        return {
          state,
          fence: Number(number),
          jobs: jobs.map(([id, payload]) => [String(id), String(payload)]),
          earlierJobs: jobs.filter(([, , cameEarlier]) => cameEarlier).length,
        };
      case 'waiting':
        this.#bellAhead = text?.toString();
        if (text) return { state, checkInMs: Number(number) };
        this.#unrungCheckMs = Math.min(this.#unrungCheckMs * 2, MAX_UNRUNG_CHECK_MS);
        return { state, checkInMs: Math.min(Number(number), this.#unrungCheckMs) };
      case 'served':
        return { state, result: String(text) };
      default:
        return { state };
    }
  }
}
