import { MAX_INT32, msUntil, nowMs, waitFor, within } from '../clock.ts';
import {
  CLAIM_WINDOW_MS,
  type Granted,
  type Job,
  type LockRequest,
  type Served,
  type Status,
} from './backend.ts';
import { LockBackendError, LockBusyError, LockOutcomeUnknownError } from './errors.ts';
import { Grant, leaseMsAt } from './grant.ts';
import type { Terms } from './options.ts';

export type Turn = Granted & { grant: Grant };

/** How a request ended without a turn. `cause` is a failure of the backend. */
type Ending = { state: Exclude<Status['state'], 'granted' | 'served'>; cause?: unknown };

/** The longest that a lost wake-up or a dead waiter goes unnoticed. */
const CHECK_INTERVAL_MS = 1000;
/** However short the wait, the server gets this long to answer the first call. */
const FIRST_REPLY_MS = 2000;
/** How far past the end of its wait a waiter listens for a reply. */
const GRACE_MS = 250;
/** Only the reply can tell whether a job ran, which is worth a longer wait. */
const JOB_GRACE_MS = 3000;

/** One caller's way through a key's queue, until it holds the key or its job has been served. */
export class Waiter {
  /** True once a holder may have run the job without our learning the result. */
  jobMayHaveRun = false;
  readonly #key: string;
  readonly #terms: Terms;
  readonly #job?: Job;
  readonly #ahead?: Promise<unknown>;
  #waitUntilMs = 0;
  #isTaken = false;

  /** Until `ahead`, an earlier waiter of this process, has settled, it does the watching for both. */
  constructor(key: string, terms: Terms, { job, ahead }: { job?: Job; ahead?: Promise<unknown> }) {
    this.#key = key;
    this.#terms = terms;
    this.#job = job;
    this.#ahead = ahead;
  }

  /** A request that is skipped or forgotten is followed by another, at the back of the queue. */
  async turn(): Promise<Turn | Served> {
    this.#terms.signal?.throwIfAborted();
    for (;;) {
      const request = this.#newRequest();
      const ending = await this.#follow(request).catch((cause: unknown) => recover(request, cause));
      const isUnknown = ending.state === 'missing' || ending.state === 'waiting';
      if (this.#job) this.jobMayHaveRun ||= isUnknown || request.wasInterrupted();
      if (ending.state === 'granted') return ending;
      request.close();
      if (ending.state === 'served') return ending;

      const mayRunAgain = !this.jobMayHaveRun || this.#job?.idempotent;
      if (ending.state === 'refused' || ending.cause || !mayRunAgain || this.#hasGivenUp())
        throw this.#failure(ending);
    }
  }

  #newRequest(): LockRequest {
    const { backend, holder, permits, maxQueue, waitUntilMs, signal, isUrgent } = this.#terms;
    const waitMs = msUntil(waitUntilMs);
    this.#isTaken = false;
    this.#waitUntilMs = waitUntilMs;
    return backend.request({
      key: this.#key,
      holder,
      permits,
      keepMs: waitMs + GRACE_MS,
      maxQueue: waitMs === 0 ? 0 : isUrgent ? MAX_INT32 : maxQueue,
      isUrgent,
      isAbortable: signal !== undefined,
      job: this.#job,
    });
  }

  async #follow(request: LockRequest): Promise<Turn | Served | Ending> {
    for (;;) {
      const askedAtMs = nowMs();
      const status = await this.#inTime(request.enter(this.#firstLeaseMs(askedAtMs)));
      if (status.state === 'granted') return this.#accept(request, status, askedAtMs);
      if (status.state !== 'waiting') return status;

      const news = await this.#wait(request, status.checkInMs);
      if (news?.state === 'served') return news;
      if (this.#hasGivenUp()) {
        const left = await this.#leave(request);
        if (left.state !== 'waiting' || this.#isTaken) return left;
        // The limit is on waiting for a turn. A job that got its turn in time is given a lease to finish.
        this.#isTaken = true;
        this.#waitUntilMs = Math.min(nowMs() + this.#terms.leaseMs, this.#terms.deadlineMs - GRACE_MS);
      } else if (news && msUntil(news.claimByMs ?? 0) > CLAIM_WINDOW_MS / 2) {
        return this.#startWhileClaiming(request, news);
      }
    }
  }

  async #wait(request: LockRequest, checkInMs: number): Promise<Granted | Served | undefined> {
    const signal = this.#isTaken ? undefined : this.#terms.signal;
    const checkAtMs = Math.min(nowMs() + Math.min(checkInMs, CHECK_INTERVAL_MS), this.#waitUntilMs);
    if (this.#ahead) await waitFor(this.#ahead, msUntil(this.#waitUntilMs), signal);
    return waitFor(request.wait(), msUntil(checkAtMs), signal);
  }

  async #accept(request: LockRequest, granted: Granted, askedAtMs: number): Promise<Turn | Ending> {
    const isInTime = nowMs() < askedAtMs + leaseMsAt(askedAtMs, this.#terms);
    // A grant that came with other callers' jobs must serve them, whatever its own caller wants by now.
    const isWanted = granted.jobs.length > 0 || !this.#terms.signal?.aborted;
    if (isInTime && isWanted) return this.#turnOf(request, granted, askedAtMs);
    await this.#leave(request);
    return { state: 'withdrawn' };
  }

  /** The lease has a while to run yet, so the work need not wait for the claim's round trip. */
  #startWhileClaiming(request: LockRequest, granted: Granted): Turn {
    const askedAtMs = nowMs();
    const claim = request.renew(this.#firstLeaseMs(askedAtMs));
    const turn = this.#turnOf(request, granted, askedAtMs);
    within(msUntil(granted.claimByMs ?? 0), claim).then(
      (isClaimed) => isClaimed || turn.grant.lose(),
      (cause: unknown) => turn.grant.lose(cause),
    );
    return turn;
  }

  #turnOf(request: LockRequest, granted: Granted, askedAtMs: number): Turn {
    return { ...granted, grant: new Grant(this.#key, granted.fence, request, this.#terms, askedAtMs) };
  }

  #firstLeaseMs(askedAtMs: number): number {
    return Math.max(leaseMsAt(askedAtMs, this.#terms), this.#terms.minHoldMs);
  }

  #leave(request: LockRequest): Promise<Served | Ending> {
    return this.#inTime(request.leave()) as Promise<Served | Ending>;
  }

  #inTime(reply: Promise<Status>): Promise<Status> {
    const { startedAtMs, deadlineMs } = this.#terms;
    const graceMs = this.#job ? JOB_GRACE_MS : GRACE_MS;
    const answerByMs = Math.max(this.#waitUntilMs + graceMs, nowMs() + graceMs, startedAtMs + FIRST_REPLY_MS);
    return within(Math.min(msUntil(Math.min(answerByMs, deadlineMs)), MAX_INT32), reply);
  }

  #hasGivenUp(): boolean {
    // Timers may fire up to a millisecond early.
    return nowMs() + 1 >= this.#waitUntilMs || (!this.#isTaken && this.#terms.signal?.aborted === true);
  }

  #failure({ cause }: Ending): unknown {
    const backendError = cause ? new LockBackendError(this.#key, cause) : undefined;
    if (this.jobMayHaveRun) return new LockOutcomeUnknownError(this.#key, backendError);
    const { signal } = this.#terms;
    return backendError ?? (signal?.aborted ? signal.reason : new LockBusyError(this.#key));
  }
}

/** The call that failed may still arrive, so a withdrawal goes after it. */
async function recover(request: LockRequest, cause: unknown): Promise<Served | Ending> {
  const left = await within(GRACE_MS, request.leave()).catch((): Status => ({ state: 'missing' }));
  return left.state === 'served' ? left : ({ state: left.state, cause } as Ending);
}
