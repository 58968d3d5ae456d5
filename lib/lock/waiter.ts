import { MAX_INT32, msUntil, nowMs, waitFor, within } from '../clock.ts';
import { CLAIM_WINDOW_MS, type Granted, type LockRequest, type Served, type Status } from './backend.ts';
import { LockBackendError, LockOutcomeUnknownError } from './errors.ts';
import { firstLeaseMs, HeldKey, leaseMsAt } from './held-key.ts';
import { hasGivenUp, type Terms } from './terms.ts';

export type Turn = { state: 'holding'; held: HeldKey; granted: Granted };

/** The wait ran out or was aborted, or the queue is full. It would be safe to wait again. */
type NoTurn = { state: 'noTurn' };

/** How one request ended. `cause` is a failure of the backend. */
type Ending = Turn | (Exclude<Status, Granted> & { cause?: unknown });

/** The longest that a lost wake-up or a dead waiter goes unnoticed. */
const CHECK_INTERVAL_MS = 1000;
/** However short the wait, the server gets this long to answer the first call. */
const FIRST_REPLY_MS = 2000;
/** How far past the end of its wait a waiter listens for a reply. */
const GRACE_MS = 250;
/** Only the reply can tell whether a job ran, which is worth a longer wait. */
const JOB_GRACE_MS = 3000;

/** Waits for one key. It decides when to check, when to queue again and when to give up. */
export class Waiter {
  /** A holder may have had its job and never answered. */
  mayHaveRun = false;
  #terms: Terms;
  /** A holder had its job when the wait ran out, so the wait in its terms has been extended. */
  #isInOvertime = false;
  /** Resolves when this process's earlier waiters for the key are done. Until then, they do the watching. */
  readonly #ahead?: Promise<unknown>;

  constructor(terms: Terms, ahead?: Promise<unknown>) {
    this.#terms = terms;
    this.#ahead = ahead;
  }

  /** Rejects if the backend fails, or if a job that must not run twice may have run. */
  async wait(): Promise<Turn | Served | NoTurn> {
    const { key, job, signal } = this.#terms;
    if (signal?.aborted) return { state: 'noTurn' };
    // A request that was skipped or forgotten is followed by another, at the back of the queue.
    for (;;) {
      const request = newRequest(this.#terms);
      const ending = await this.#attempt(request);
      const isInDoubt = ending.state === 'missing' || ending.state === 'waiting' || request.wasInterrupted();
      if (job && isInDoubt) this.mayHaveRun = true;
      if (ending.state === 'holding') return ending;
      request.close();
      if (ending.state === 'served') return ending;

      const failure = ending.cause ? new LockBackendError(key, ending.cause) : undefined;
      if (this.mayHaveRun && (failure || !job?.idempotent)) throw new LockOutcomeUnknownError(key, failure);
      if (failure) throw failure;
      if (ending.state === 'refused' || hasGivenUp(this.#terms)) return { state: 'noTurn' };
    }
  }

  async #attempt(request: LockRequest): Promise<Ending> {
    try {
      const connecting = request.connect();
      if (connecting) await this.#inTime(connecting);
    } catch (cause) {
      return { state: 'unavailable', cause };
    }
    try {
      return await this.#queue(request, this.#terms);
    } catch (cause) {
      // The call that failed may still arrive, so a withdrawal goes after it.
      const left = await within(GRACE_MS, request.leave()).catch(() => ({ state: 'missing' }));
      return { ...left, cause } as Ending;
    }
  }

  async #queue(request: LockRequest, terms: Terms): Promise<Ending> {
    const { signal, waitUntilMs } = terms;
    for (;;) {
      const askedAtMs = nowMs();
      const status = await this.#inTime(request.enter(firstLeaseMs(askedAtMs, terms)));
      if (status.state === 'granted') return this.#accept(request, status, askedAtMs);
      if (status.state !== 'waiting') return status;

      const checkAtMs = Math.min(nowMs() + Math.min(status.checkInMs, CHECK_INTERVAL_MS), waitUntilMs);
      if (this.#ahead) await waitFor(this.#ahead, msUntil(waitUntilMs), signal);
      const news = await waitFor(request.wait(), msUntil(checkAtMs), signal);
      if (news?.state === 'served') return news;
      if (hasGivenUp(terms)) return this.#withdraw(request);
      // When an offer has a while to run yet, the work need not wait for the claim's round trip.
      if (news && msUntil(news.claimByMs) > CLAIM_WINDOW_MS / 2)
        return { state: 'holding', held: HeldKey.claim(request, terms, news), granted: news.granted };
    }
  }

  async #accept(request: LockRequest, granted: Granted, askedAtMs: number): Promise<Ending> {
    const terms = this.#terms;
    const isInTime = nowMs() < askedAtMs + leaseMsAt(askedAtMs, terms);
    // A lease that came with other callers' jobs must serve them, whatever its own caller wants by now.
    const isWanted = granted.jobs.length > 0 || !terms.signal?.aborted;
    if (isInTime && isWanted)
      return { state: 'holding', held: new HeldKey(request, terms, granted.fence, askedAtMs), granted };
    await this.#inTime(request.leave());
    return { state: 'withdrawn' };
  }

  /** The limit is on waiting for a turn. A job that got its turn in time is given one lease to finish. */
  async #withdraw(request: LockRequest): Promise<Ending> {
    const left = (await this.#inTime(request.leave())) as Ending;
    if (left.state !== 'waiting' || !this.#terms.job || this.#isInOvertime) return left;
    const waitUntilMs = Math.min(nowMs() + this.#terms.leaseMs, this.#terms.deadlineMs - GRACE_MS);
    this.#terms = { ...this.#terms, waitUntilMs };
    this.#isInOvertime = true;
    return this.#queue(request, { ...this.#terms, signal: undefined });
  }

  #inTime<Reply>(reply: Promise<Reply>): Promise<Reply> {
    const { job, startedAtMs, waitUntilMs, deadlineMs } = this.#terms;
    const graceEndsAtMs = Math.max(waitUntilMs, nowMs()) + (job ? JOB_GRACE_MS : GRACE_MS);
    const answerByMs = Math.min(Math.max(graceEndsAtMs, startedAtMs + FIRST_REPLY_MS), deadlineMs);
    return within(Math.min(msUntil(answerByMs), MAX_INT32), reply);
  }
}

function newRequest(terms: Terms): LockRequest {
  const { backend, key, holder, permits, isUrgent, signal, job } = terms;
  const remainingMs = msUntil(terms.waitUntilMs);
  const abandonAfterMs = remainingMs + GRACE_MS;
  const maxQueue = remainingMs === 0 ? 0 : isUrgent ? MAX_INT32 : terms.maxQueue;
  return backend.request({ key, holder, permits, abandonAfterMs, maxQueue, isUrgent, signal, job });
}
