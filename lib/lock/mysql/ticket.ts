import { literal } from '../../db/mysql.ts';
import type { Departure, Parcel, Standing, Ticket, TicketRequest } from '../backend.ts';
import type { Connections, Lane } from './connections.ts';

type Row<State> = [state: State, number: number | null, text: Buffer | null, hasBell?: number];
type EnterReply = [[Row<Standing['state']>], jobs: [ticket: Buffer, job: Buffer][]];

/** With no bell to listen to, a waiter checks at doubling intervals up to this. */
const MAX_UNRUNG_CHECK_MS = 128;

export class MysqlTicket implements Ticket {
  readonly #connections: Connections;
  readonly #id: string;
  readonly #request: TicketRequest;
  readonly #nameAndTicket: string;
  readonly #lane: Lane;
  #giveLaneBack?: () => void;
  #closuresBefore?: number;
  #bellAhead?: string;
  #hasBell = false;
  #isHolder = false;
  #unrungCheckMs = 1;

  constructor(connections: Connections, id: string, request: TicketRequest) {
    this.#connections = connections;
    this.#id = id;
    this.#request = request;
    this.#nameAndTicket = `${literal(request.key)}, '${id}'`;
    ({ lane: this.#lane, giveBack: this.#giveLaneBack } = connections.borrow(request.key));
  }

  join(leaseMs: number): Promise<Standing> {
    const { keepMs, maxQueue, job } = this.#request;
    this.#closuresBefore = this.#lane.session.closures;
    return this.#enter(leaseMs, `${keepMs}, ${maxQueue}, ${literal(job?.payload)}`);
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
    const [[[isLive]]] = await this.#lane.run<[[[number]]]>(sql, { isHolder: true });
    return isLive === 1;
  }

  async leave(results: Parcel[]): Promise<Departure> {
    const sql = `CALL stocklock_lock_leave_v1(${this.#nameAndTicket}, ${literal(JSON.stringify(results))})`;
    const [[[state, , result]]] = await this.#lane.run<[[Row<Departure['state']>]]>(sql, {
      isHolder: this.#isHolder,
    });
    this.#hasBell = false;
    return state === 'served' ? { state, result: String(result) } : { state };
  }

  close(): void {
    if (this.#hasBell && this.#lane.session.isOpen) {
      // A failure closes the session, which lets the bell go just as well.
      this.#lane.run(`DO RELEASE_LOCK('${this.#id}')`).catch(() => {});
    }
    this.#hasBell = false;
    this.#giveLaneBack?.();
    this.#giveLaneBack = undefined;
  }

  reconnected(): boolean {
    return this.#lane.session.closures !== this.#closuresBefore;
  }

  async #enter(leaseMs: number, joinArguments: string): Promise<Standing> {
    const { job, holder } = this.#request;
    const [[[state, number, text, hasBell]], jobs] = await this.#lane.run<EnterReply>(
      `CALL stocklock_lock_enter_v1(${this.#nameAndTicket}, ${leaseMs}, ${literal(job?.group)}, ` +
        `${literal(JSON.stringify(holder))}, ${joinArguments})`,
    );
    this.#hasBell ||= hasBell === 1;
    switch (state) {
      case 'granted':
        this.#isHolder = true;
        return {
          state,
          fence: Number(number),
          jobs: jobs.map(([id, payload]) => [String(id), String(payload)]),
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
