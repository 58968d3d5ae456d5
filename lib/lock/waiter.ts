import { MAX_INT32, msUntil, nowMs, waitFor, within } from '../clock.ts';
import {
  CLAIM_WINDOW_MS,
  type Departure,
  type Grant,
  type Offered,
  type Served,
  type Standing,
  type Ticket,
} from './backend.ts';
import { LockBackendError, LockBusyError, LockOutcomeUnknownError } from './errors.ts';
import { Hold, nextSpan, type Span } from './hold.ts';
import type { Terms } from './options.ts';

export interface Job {
  group: string;
  payload: string;
  idempotent: boolean;
}

export type Granted = Grant & { hold: Hold };

/** The longest that a lost wake-up or a dead waiter goes unnoticed. */
const CHECK_INTERVAL_MS = 1000;
/** However short the wait, the server gets this long to answer the first request. */
const FIRST_REPLY_MS = 2000;
/** How far past the end of its wait a waiter listens for a reply. */
const GRACE_MS = 250;
/** Only the reply can tell whether a job ran, which is worth a longer wait. */
const JOB_GRACE_MS = 3000;

/** One caller's way through a lock's queue, until it holds the lock or its job has been served. */
export class Waiter {
  /** True once a holder may have run the job without our learning the result. */
  jobMayHaveRun = false;
  readonly #key: string;
  readonly #terms: Terms;
  readonly #job?: Job;
  #ahead?: Promise<unknown>;
  #waitUntilMs: number;
  #isTaken = false;
  #span: Span = { sentAtMs: 0, leaseMs: 0 };

  /** While `ahead`, an earlier waiter of this process, is pending, it does the watching for both. */
  constructor(key: string, terms: Terms, { job, ahead }: { job?: Job; ahead?: Promise<unknown> }) {
    this.#key = key;
    this.#terms = terms;
    this.#job = job;
    this.#ahead = ahead;
    this.#waitUntilMs = terms.waitUntilMs;
  }

  async turn(): Promise<Granted | Served> {
    this.#terms.signal?.throwIfAborted();
    for (;;) {
      const ticket = this.#newTicket();
      const connecting = ticket.connect();
      if (connecting) await this.#untilConnected(ticket, connecting);
      const ending = await this.#follow(ticket).catch((cause: unknown) => this.#recover(ticket, cause));
      if (this.#job) this.jobMayHaveRun ||= ending.state === 'missing' || ticket.reconnected();
      if (ending.state === 'granted') return ending;
      ticket.close();
      if (ending.state === 'served') return ending;

      const mayRunAgain = !this.jobMayHaveRun || this.#job?.idempotent;
      if (ending.state === 'refused' || ending.error || !mayRunAgain || this.#hasGivenUp()) {
        throw this.#failure(ending.error);
      }
    }
  }

  #newTicket(): Ticket {
    const { backend, holder, maxQueue, waitUntilMs, signal, isUrgent } = this.#terms;
    const waitMs = msUntil(waitUntilMs);
    this.#isTaken = false;
    this.#waitUntilMs = waitUntilMs;
    return backend.ticket({
      key: this.#key,
      holder,
      keepMs: waitMs + GRACE_MS,
      maxQueue: waitMs === 0 ? 0 : isUrgent ? MAX_INT32 : maxQueue,
      isUrgent,
      isAbortable: signal !== undefined,
      job: this.#job,
    });
  }

  async #untilConnected(ticket: Ticket, connecting: Promise<unknown>): Promise<void> {
    try {
      await within(this.#replyTimeoutMs(FIRST_REPLY_MS), connecting);
    } catch (cause) {
      ticket.close();
      throw this.#failure(new LockBackendError(this.#key, cause));
    }
  }

  async #follow(ticket: Ticket): Promise<Granted | Served | Ending> {
    let standing = await this.#ask(ticket, 'join');
    while (standing.state === 'waiting') {
      const news = await this.#wait(ticket, standing.checkInMs);
      if (news?.state === 'served') return news;
      if (this.#hasGivenUp()) {
        const departure = await this.#leave(ticket);
        if (departure.state !== 'taken' || this.#isTaken) return endingOf(departure);
        this.#awaitResult();
      } else if (news && !this.#job && msUntil(news.claimByMs) > CLAIM_WINDOW_MS / 2) {
        return this.#startOnOffer(ticket, news);
      }
      standing = await this.#ask(ticket, 'check');
    }
    if (standing.state === 'skipped') return { state: 'withdrawn' };
    if (standing.state === 'refused' && standing.cause) {
      return { state: 'refused', error: new LockBackendError(this.#key, standing.cause) };
    }
    if (standing.state !== 'granted') return standing;
    const arrivedInTime = nowMs() < this.#span.sentAtMs + this.#span.leaseMs;
    // A grant that came with other callers' jobs must serve them, whatever its own caller wants by now.
    const isWanted = standing.jobs.length > 0 || !this.#terms.signal?.aborted;
    if (arrivedInTime && isWanted) return this.#hold(ticket, standing);
    await this.#leave(ticket);
    return { state: 'withdrawn' };
  }

  #ask(ticket: Ticket, call: 'join' | 'check'): Promise<Standing> {
    const timeoutMs = this.#replyTimeoutMs(call === 'join' ? FIRST_REPLY_MS : 0);
    return within(timeoutMs, ticket[call](this.#nextLeaseMs()));
  }

  #nextLeaseMs(): number {
    const { leaseMs, maxHoldMs, deadlineMs } = this.#terms;
    this.#span = nextSpan(Math.min(leaseMs, Math.floor(maxHoldMs)), deadlineMs);
    return this.#span.leaseMs;
  }

  async #wait(ticket: Ticket, checkInMs: number): Promise<Offered | Served | undefined> {
    const signal = this.#isTaken ? undefined : this.#terms.signal;
    const remainingMs = msUntil(this.#waitUntilMs);
    if (!this.#ahead)
      return waitFor(ticket.wake(), Math.min(checkInMs, CHECK_INTERVAL_MS, remainingMs), signal);
    await waitFor(this.#ahead, remainingMs, signal);
    this.#ahead = undefined;
    return undefined;
  }

  /** The limit is on waiting for a turn. A job that got its turn in time is given a lease to finish. */
  #awaitResult(): void {
    this.#isTaken = true;
    this.#waitUntilMs = Math.min(nowMs() + this.#terms.leaseMs, this.#terms.deadlineMs - GRACE_MS);
  }

  /** The lock is ours for a while yet, so the work starts while the claim is still on its way. */
  #startOnOffer(ticket: Ticket, offer: Offered): Granted {
    const claim = ticket.check(this.#nextLeaseMs());
    const granted = this.#hold(ticket, { state: 'granted', fence: offer.fence, jobs: [] });
    within(msUntil(offer.claimByMs), claim).then(
      (standing) => standing.state === 'granted' || granted.hold.lose(),
      (cause: unknown) => granted.hold.lose(cause),
    );
    return granted;
  }

  #hold(ticket: Ticket, grant: Grant): Granted {
    return { ...grant, hold: new Hold(this.#key, grant.fence, ticket, this.#span, this.#terms) };
  }

  #leave(ticket: Ticket): Promise<Departure> {
    return within(this.#replyTimeoutMs(0), ticket.leave([]));
  }

  /** The failed call may still arrive, so a withdrawal goes after it. */
  async #recover(ticket: Ticket, cause: unknown): Promise<Served | Ending> {
    const departure = await within(GRACE_MS, ticket.leave([])).catch((): Departure => ({ state: 'missing' }));
    const ending = endingOf(departure);
    return ending.state === 'served' ? ending : { ...ending, error: new LockBackendError(this.#key, cause) };
  }

  #replyTimeoutMs(atLeastMs: number): number {
    const { startedAtMs, deadlineMs } = this.#terms;
    const graceMs = this.#job ? JOB_GRACE_MS : GRACE_MS;
    const answerByMs = Math.max(this.#waitUntilMs + graceMs, nowMs() + graceMs, startedAtMs + atLeastMs);
    return Math.min(msUntil(Math.min(answerByMs, deadlineMs)), MAX_INT32);
  }

  #hasGivenUp(): boolean {
    // Timers may fire up to a millisecond early.
    return nowMs() + 1 >= this.#waitUntilMs || (!this.#isTaken && this.#terms.signal?.aborted === true);
  }

  #failure(backendError?: LockBackendError): unknown {
    if (this.jobMayHaveRun) return new LockOutcomeUnknownError(this.#key, backendError);
    const { signal } = this.#terms;
    return backendError ?? (signal?.aborted ? signal.reason : new LockBusyError(this.#key));
  }
}

/** How a ticket ended without a turn. Only `missing` leaves it open whether its job ran. */
interface Ending {
  state: 'withdrawn' | 'refused' | 'missing';
  error?: LockBackendError;
}

function endingOf(departure: Departure): Served | Ending {
  if (departure.state === 'served') return departure;
  return {
    state: departure.state === 'withdrawn' || departure.state === 'released' ? 'withdrawn' : 'missing',
  };
}
